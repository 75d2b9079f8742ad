#include <cuda_runtime.h>
#include <stdio.h>

#include "matmul.h"

int main(void) {
    const float a[2][3] = {{1, 2, 3}, {4, 5, 6}}, b[3][2] = {{1, 0}, {0, 1}, {1, 1}};
    float c[2][2], *a_gpu = NULL, *b_gpu = NULL, *c_gpu = NULL;
    const int64_t M = 2, K = 3, N = 2;
    cudaMalloc((void **)&a_gpu, sizeof a);
    cudaMalloc((void **)&b_gpu, sizeof b);
    cudaMalloc((void **)&c_gpu, sizeof c);
    cudaMemcpy(a_gpu, a, sizeof a, cudaMemcpyHostToDevice);
    cudaMemcpy(b_gpu, b, sizeof b, cudaMemcpyHostToDevice);
    const char *error = tile_matmul(a_gpu, b_gpu, c_gpu, M, K, N, /* stream */ NULL);
    if (!error && cudaMemcpy(c, c_gpu, sizeof c, cudaMemcpyDeviceToHost)) {
        error = cudaGetErrorString(cudaGetLastError());
    }
    if (error) {
        fprintf(stderr, "%s\n", error);
        return 1;
    }
    printf("%g %g %g %g\n", c[0][0], c[0][1], c[1][0], c[1][1]);
    return 0;
}
