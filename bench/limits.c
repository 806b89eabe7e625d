// Prints what all of this machine's cores can do at most: arithmetic, and reading memory.
// Build: cc -O2 -march=native -fopenmp limits.c -o limits
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

// How many 8-bit products take the time of one in f32.
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__) || defined(__ARM_FEATURE_DOTPROD)
#define BYTES_PER_FLOAT 4
#else
#define BYTES_PER_FLOAT 2
#endif

typedef float floats __attribute__((vector_size(LANES * 4)));
typedef unsigned words __attribute__((vector_size(LANES * 4)));
static volatile float sink, almost_one = 0.999f;

static double flops(void) {
  const long rounds = 100000000;
  double start = omp_get_wtime();
#pragma omp parallel
  {
    floats factor = (floats){0} + almost_one, sums[12];
    for (int j = 0; j < 12; j++) sums[j] = factor * (float)j;
    for (long i = 0; i < rounds; i++)
#pragma GCC unroll 12
      for (int j = 0; j < 12; j++) sums[j] = sums[j] * factor + factor;
    for (int j = 0; j < 12; j++) sink = sums[j][0];
  }
  return omp_get_max_threads() * rounds * 24.0 * LANES / (omp_get_wtime() - start);
}

static double bytes_per_second(const words *data, long count) {
  double start = omp_get_wtime();
#pragma omp parallel
  {
    long part = count / omp_get_num_threads() / 4;
    const words *own = data + 4 * part * omp_get_thread_num();
    words sum = {0};
    for (long i = 0; i < part; i++) sum += own[i] + own[i + part] + own[i + 2 * part] + own[i + 3 * part];
    sink = sum[0];
  }
  return count * sizeof(words) / (omp_get_wtime() - start);
}

int main(void) {
  const long bytes = 1L << 30;
  unsigned *data = aligned_alloc(64, bytes);
  if (!data) return perror("limits"), 1;
  // Zeros were read half as fast again as real data.
  for (long i = 0; i < bytes / 4; i++) data[i] = i * 2654435761u;
  double arithmetic = 0, reading = 0;
  for (int i = 0; i < 5; i++) {
    double f = flops(), r = bytes_per_second((const words *)data, bytes / sizeof(words));
    if (f > arithmetic) arithmetic = f;
    if (r > reading) reading = r;
  }
  printf("{\"f32\": %.4g, \"int8\": %.4g, \"bytes\": %.4g}\n", arithmetic, arithmetic * BYTES_PER_FLOAT, reading);
}
