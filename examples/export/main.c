#include <stdio.h>

#include "matmul.h"

int main(void) {
    const float a[2][3] = {{1, 2, 3}, {4, 5, 6}}, b[3][2] = {{1, 0}, {0, 1}, {1, 1}};
    float c[2][2];
    const int64_t M = 2, K = 3, N = 2;
    const char *error = tile_matmul(&a[0][0], &b[0][0], &c[0][0], M, K, N, /* threads */ 4);
    if (error) {
        fprintf(stderr, "%s\n", error);
        return 1;
    }
    printf("%g %g %g %g\n", c[0][0], c[0][1], c[1][0], c[1][1]);
    return 0;
}
