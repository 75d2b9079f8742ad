"""What each kernel computes, in NumPy. A function returns its kernel's `Out`s, optional ones too.

They compute in the dtype of their arguments, so pass `float32` or `float64` arrays.
"""

import numpy as np


def relu(x):
    return np.maximum(x, 0)


def silu(x):
    return x / (1 + np.exp(-x))


def gelu(x):
    return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


def swiglu(x):
    gate, up = np.split(x, 2, axis=-1)
    return silu(gate) * up


def swiglu_backward(dy, x):
    gate, up = np.split(x, 2, axis=-1)
    opening = (1 + np.tanh(gate / 2)) / 2
    dgate = dy * up * opening * (1 + gate * (1 - opening))
    return np.concatenate([dgate, dy * silu(gate)], axis=-1)


def matmul(a, b):
    return a @ b


batched_matmul = matmul


def linear(x, w, bias=None, residual=None, *, activation=None):
    y = x @ w.T + (0 if bias is None else bias)
    return (activation(y) if activation else y) + (0 if residual is None else residual)


def gated_linear(x, w_gate, w_up, *, activation=silu):
    return activation(x @ w_gate.T) * (x @ w_up.T)


def transpose(x):
    return x.T


def _shifted_exp(x):
    peak = x.max(axis=-1, keepdims=True, initial=np.finfo(x.dtype).min)
    return np.exp(x - peak), peak


def _logsumexp(x):
    weights, peak = _shifted_exp(x)
    return peak[..., 0] + np.log(weights.sum(axis=-1))


def softmax(x):
    weights, _ = _shifted_exp(x)
    return weights / weights.sum(axis=-1, keepdims=True)


def softmax_backward(dy, y):
    return y * (dy - (dy * y).sum(axis=-1, keepdims=True))


def _one_hot(labels, count):
    return labels[..., None] == np.arange(count)


def cross_entropy(logits, labels):
    lse = _logsumexp(logits)
    picked = logits.sum(axis=-1, where=_one_hot(labels, logits.shape[-1]))
    return np.where(labels < 0, 0, lse - picked), lse


def cross_entropy_backward(dloss, logits, labels, lse):
    error = np.exp(logits - lse[..., None]) - _one_hot(labels, logits.shape[-1])
    return np.where(labels[..., None] < 0, 0, error * dloss[..., None])


def _row_means(x):
    return x.sum(axis=-1, keepdims=True) / x.shape[-1]


def _column_sums(x):
    return x.sum(axis=tuple(range(x.ndim - 1)))


def layer_norm(x, weight, bias, eps=1e-5):
    mean = (x / x.shape[-1]).sum(axis=-1, keepdims=True)
    y, rstd = rms_norm(x - mean, weight, eps)
    return y + bias, mean[..., 0], rstd


def layer_norm_backward(dy, x, weight, mean, rstd):
    dx, dweight = rms_norm_backward(dy, x - mean[..., None], weight, rstd)
    return dx - _row_means(dy * weight) * rstd[..., None], dweight, _column_sums(dy)


def rms_norm(x, weight, eps=1e-6):
    rstd = 1 / np.sqrt(_row_means(x * x) + eps)
    return x * rstd * weight, rstd[..., 0]


def rms_norm_backward(dy, x, weight, rstd):
    grad, normal = dy * weight, x * rstd[..., None]
    return (grad - normal * _row_means(grad * normal)) * rstd[..., None], _column_sums(dy * normal)


def embedding(ids, table):
    return table[ids]


def embedding_backward(dy, ids, dtable):
    np.add.at(dtable, ids, dy)


def rope(x, cos, sin):
    (first, second), cos, sin = np.split(x, 2, axis=-1), cos[:, None], sin[:, None]
    return np.concatenate((first * cos - second * sin, second * cos + first * sin), axis=-1)


def _rand(seed, shape):
    """`tile.rand` of each element's place in row-major order: Philox 4x32-10."""
    size, mask = np.prod(shape, dtype=int), 0xFFFFFFFF
    counter = np.arange(-(-size // 4), dtype=np.uint64)
    words = [counter & mask, counter >> 32, 0 * counter, 0 * counter]
    for turn in range(10):
        keys = (seed + turn * 0x9E3779B9) & mask, ((seed >> 32) + turn * 0xBB67AE85) & mask
        p, q = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        words = [q >> 32 ^ words[1] ^ keys[0], q & mask, p >> 32 ^ words[3] ^ keys[1], p & mask]
    return (np.stack(words, axis=1).ravel()[:size] >> 8).astype(np.float32).reshape(shape) / 2**24


def dropout(x, p, seed):
    return np.where(_rand(seed, x.shape) < p, 0, x / (1 - p))


def adamw(
    param, grad, mean, variance, step, lr=1e-3, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0.01
):
    mean[...] = beta1 * mean + (1 - beta1) * grad
    variance[...] = beta2 * variance + (1 - beta2) * grad * grad
    param *= 1 - lr * weight_decay
    param -= lr * mean / (1 - beta1**step) / (np.sqrt(variance / (1 - beta2**step)) + eps)


def _for_each_head(x, q):
    return np.repeat(x, q.shape[1] // x.shape[1], axis=1)


def _scale(q, scale):
    return float(np.power(q.shape[-1], -0.5)) if scale is None else scale


def _scores(q, k, scale, window=None, soft_cap=None, slopes=None, causal=False):
    scores = q @ _for_each_head(k, q).mT * _scale(q, scale)
    behind = np.arange(k.shape[2] - q.shape[2], k.shape[2])[:, None] - np.arange(k.shape[2])
    if soft_cap is not None:
        scores = soft_cap * np.tanh(scores / soft_cap)
    if slopes is not None:
        scores = scores - slopes[:, None, None] * np.abs(behind)
    if window is not None:
        scores = np.where(behind < window, scores, -np.inf)
    return np.where(behind >= 0, scores, -np.inf) if causal else scores


def attention(q, k, v, scale=None, slopes=None, *, causal=False, window=None, soft_cap=None):
    scores = _scores(q, k, scale, window, soft_cap, slopes, causal)
    weights, _ = _shifted_exp(scores)
    return weights @ _for_each_head(v, q) / weights.sum(axis=-1, keepdims=True), _logsumexp(scores)


def attention_backward(do, q, k, v, o, lse, scale=None, *, causal=False):
    def for_each_group(x):
        batch, groups, *rest = k.shape
        return x.reshape(batch, groups, q.shape[1] // groups, *rest).sum(axis=2)

    scores = _scores(q, k, scale, causal=causal)
    weights = np.where(scores == -np.inf, 0, np.exp(scores - lse[..., None]))
    dweights = do @ _for_each_head(v, q).mT
    dscores = weights * (dweights - (do * o).sum(axis=-1, keepdims=True)) * _scale(q, scale)
    dk, dv = for_each_group(dscores.mT @ q), for_each_group(weights.mT @ do)
    return dscores @ _for_each_head(k, q), dk, dv


def packed_attention(q, k, v, offsets, scale=None, *, causal=False):
    o = np.zeros_like(q)
    for tokens in map(slice, offsets[:-1], offsets[1:]):
        heads_first = (x[tokens].swapaxes(0, 1)[None] for x in (q, k, v))
        o[tokens] = attention(*heads_first, scale, causal=causal)[0][0].swapaxes(0, 1)
    return o


def paged_attention(q, k, v, pages, lengths, scale=None):
    o = np.zeros_like(q)
    for b, length in enumerate(lengths):
        page, slot = np.divmod(np.arange(length), k.shape[1])
        keys, values = (x[pages[b, page], slot].swapaxes(0, 1)[:, None] for x in (k, v))
        o[b] = attention(q[b, :, None], keys, values, scale)[0][:, 0]
    return o


def conv2d(x, w, *, stride=1, padding=0):
    padded = np.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[:2], axis=(1, 2))
    return np.einsum("bpqcrs,rsck->bpqk", windows[:, ::stride, ::stride], w)


def cumsum(x):
    return np.cumsum(x, axis=-1)


def linear_attention(q, k, v):
    return np.tril(q @ k.mT) @ v


def selective_scan(x, delta, a, b, c):
    state, y = 0, np.zeros_like(x)
    for s in range(x.shape[1]):
        step = delta[:, s, :, None]
        state = np.exp(step * a) * state + step * x[:, s, :, None] * b[:, s, None, :]
        y[:, s] = (state * c[:, s, None, :]).sum(axis=-1)
    return y


def top_k(x, *, K=8):
    """NaN counts as the greatest."""
    indices = np.lexsort((-x, ~np.isnan(x)), axis=-1)[..., :K]
    return np.take_along_axis(x, indices, axis=-1), indices


def sample(logits, seed, temperature=1.0, top_k=0, top_p=1.0):
    tokens = np.zeros(logits.shape[:-1], np.int64)
    noise = -np.log(-np.log(np.maximum(_rand(seed, logits.shape), 2.0**-25)))
    for row in np.ndindex(tokens.shape):
        descending = np.sort(logits[row])[::-1]
        count = np.searchsorted(-descending, -logits[row])
        mass = np.append(0, np.cumsum(softmax(descending / temperature)))[count]
        passes = ((top_k == 0) | (count < top_k)) & ((top_p >= 1) | (mass < top_p))
        tokens[row] = np.argmax(np.where(passes, logits[row] / temperature + noise[row], -np.inf))
    return tokens


def sparse_linear(x, w):
    return x @ w.T


def int4_linear(x, w):
    return x @ w.T


def fp8_linear(x, w, scale=1.0, *, exact=True):
    return x @ w.T * scale


def quantize_fp8(x):
    """The codes are not yet rounded."""
    starts = np.arange(0, x.shape[1], 128)
    scales = np.maximum.reduceat(np.abs(x), starts, axis=1) / 448
    return x / _for_each(np.where(scales == 0, 1, scales), x.shape, (1, 128)), scales


def scaled_fp8_linear(x, x_scales, w, w_scales, *, exact=True):
    x = x * _for_each(x_scales, x.shape, (1, 128))
    return x @ (w * _for_each(w_scales, w.shape, (128, 128))).T


def _for_each(scales, shape, group):
    return scales[np.ix_(*(np.arange(n) // size for n, size in zip(shape, group, strict=True)))]


def grouped_linear(x, w, offsets):
    y = np.zeros((len(x), w.shape[1]))
    for weights, start, stop in zip(w, offsets, offsets[1:], strict=False):
        rows = slice(max(start, 0), max(stop, 0))
        y[rows] = x[rows] @ weights.T
    return y


def mixture_of_experts(x, logits, w_gate, w_up, w_down, *, K=2):
    best, chosen = top_k(logits, K=K)
    weights = np.zeros_like(logits)
    np.put_along_axis(weights, chosen, softmax(best), axis=1)
    outputs = (silu(x @ w_gate.mT) * (x @ w_up.mT)) @ w_down.mT
    return np.einsum("me,emd->md", weights, outputs)
