// UCB1 and Thompson sampling on K Bernoulli arms, written by hand: the floor for the simulator.
//
// Arm i pays 1 if a random word is below thresholds[i]. Each kernel writes the counts [K, num_runs]
// to out, keeps no records and gives a tie to the first arm. A block has 128 threads, num_runs is a
// multiple of 128, and horizon is a multiple of 4.
__device__ __forceinline__ uint4 philox(uint4 c, uint2 k) {
  #pragma unroll
  for (int i = 0; i < 10; i++) {
    unsigned long long a = (unsigned long long)0xD2511F53u * c.x, b = (unsigned long long)0xCD9E8D57u * c.z;
    c = make_uint4((unsigned)(b >> 32) ^ c.y ^ k.x, (unsigned)b, (unsigned)(a >> 32) ^ c.w ^ k.y, (unsigned)a);
    k.x += 0x9E3779B9u; k.y += 0xBB67AE85u;
  }
  return c;
}
#if K <= 32  // more arms do not fit in the registers and shared memory of one thread
// Direct: every arm's index is recomputed from its count and sum in each round.
extern "C" __global__ void ucb1_direct(const unsigned* thresholds, int horizon, int num_runs, float* out) {
  int run = blockIdx.x * blockDim.x + threadIdx.x;
  float counts[K], sums[K];
  for (int i = 0; i < K; i++) counts[i] = sums[i] = 0;
  for (int t0 = 0; t0 < horizon; t0 += 4) {
    uint4 r = philox(make_uint4(t0, run, 0, 0), make_uint2(1, 2)); unsigned words[4] = {r.x, r.y, r.z, r.w};
    #pragma unroll
    for (int j = 0; j < 4; j++) {
      int t = t0 + j, arm = 0; float level = sqrtf(2 * __logf(t + 1.f)), top = -1;
      #pragma unroll
      for (int i = 0; i < K; i++) { float w = rsqrtf(counts[i]), index = w * (sums[i] * w + level); if (index > top) { top = index; arm = i; } }
      if (t < K) arm = t;
      float reward = words[j] < thresholds[arm];
      #pragma unroll
      for (int i = 0; i < K; i++) if (i == arm) { counts[i] += 1; sums[i] += reward; }
    }
  }
  for (int i = 0; i < K; i++) out[i * num_runs + run] = counts[i];
}
// Cached: only the played arm's mean and width are recomputed; counts and sums are in shared memory.
extern "C" __global__ void ucb1_cached(const unsigned* thresholds, int horizon, int num_runs, float* out) {
  __shared__ float2 totals[K][128];
  int run = blockIdx.x * blockDim.x + threadIdx.x;
  float means[K], widths[K];
  for (int i = 0; i < K; i++) { totals[i][threadIdx.x] = make_float2(0, 0); means[i] = 1e9f; widths[i] = 0; }
  for (int t0 = 0; t0 < horizon; t0 += 4) {
    uint4 r = philox(make_uint4(t0, run, 0, 0), make_uint2(1, 2)); unsigned words[4] = {r.x, r.y, r.z, r.w};
    #pragma unroll
    for (int j = 0; j < 4; j++) {
      int arm = 0; float level = sqrtf(2 * __logf(t0 + j + 1.f)), top = -1;
      #pragma unroll
      for (int i = 0; i < K; i++) { float index = fmaf(widths[i], level, means[i]); if (index > top) { top = index; arm = i; } }
      float2 total = totals[arm][threadIdx.x];
      total.x += 1; total.y += words[j] < thresholds[arm]; totals[arm][threadIdx.x] = total;
      float w = rsqrtf(total.x), mean = total.y * w * w;
      #pragma unroll
      for (int i = 0; i < K; i++) if (i == arm) { means[i] = mean; widths[i] = w; }
    }
  }
  for (int i = 0; i < K; i++) out[i * num_runs + run] = totals[i][threadIdx.x].x;
}
__device__ __forceinline__ float to_uniform(unsigned x) { return (x >> 8) * 5.9604645e-8f + 2.9802322e-8f; }
__device__ __forceinline__ bool try_gamma(float shape, float normal, float u, float* value) {  // Marsaglia and Tsang
  float d = shape - 1.f / 3, v = 1 + normal * rsqrtf(9 * d); v = v * v * v; *value = d * v;
  return v > 0 && __logf(u) < .5f * normal * normal + d * (1 - v + __logf(v));
}
extern "C" __global__ void thompson(const unsigned* thresholds, int horizon, int num_runs, float* out) {
  __shared__ float2 shapes[K][128];
  int run = blockIdx.x * blockDim.x + threadIdx.x; unsigned counter = 0;
  for (int i = 0; i < K; i++) shapes[i][threadIdx.x] = make_float2(1, 1);
  for (int t = 0; t < horizon; t++) {
    int arm = 0; float top = -1;
    for (int i = 0; i < K;) {  // a rejected draw repeats the arm, so threads do not wait for each other's retries
      uint4 r = philox(make_uint4(counter++, run, 0, 0), make_uint2(1, 2));
      float2 s = shapes[i][threadIdx.x]; float radius = sqrtf(-2 * __logf(to_uniform(r.x))), sine, cosine, a, b;
      __sincosf(6.2831853f * to_uniform(r.y), &sine, &cosine);
      if (try_gamma(s.x, radius * sine, to_uniform(r.z), &a) & try_gamma(s.y, radius * cosine, to_uniform(r.w), &b)) {
        float odds = a / b; if (odds > top) { top = odds; arm = i; } i++;
      }
    }
    bool success = philox(make_uint4(t, run, 1, 0), make_uint2(1, 2)).x < thresholds[arm];
    float2 s = shapes[arm][threadIdx.x]; s.x += success; s.y += !success; shapes[arm][threadIdx.x] = s;
  }
  for (int i = 0; i < K; i++) out[i * num_runs + run] = shapes[i][threadIdx.x].x + shapes[i][threadIdx.x].y - 2;
}
#endif
// Wide: a warp for each run, with the arms spread over its lanes' registers.
extern "C" __global__ void ucb1_warp(const unsigned* thresholds, int horizon, int num_runs, float* out) {
  const int SLOTS = (K + 31) / 32;
  __shared__ float2 totals[4][SLOTS * 32];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32, run = blockIdx.x * 4 + warp;
  float means[SLOTS], widths[SLOTS];
  for (int i = 0; i < SLOTS; i++) { totals[warp][i * 32 + lane] = make_float2(0, 0); means[i] = i * 32 + lane < K ? 1e9f : 0; widths[i] = 0; }
  unsigned word = 0;
  for (int t = 0; t < horizon; t++) {
    if (t % 32 == 0) word = philox(make_uint4(t + lane, run, 0, 0), make_uint2(1, 2)).x;
    int slot = 0; float level = sqrtf(2 * __logf(t + 1.f)), top = 0;
    #pragma unroll
    for (int i = 0; i < SLOTS; i++) { float index = fmaf(widths[i], level, means[i]); if (index > top) { top = index; slot = i; } }
    unsigned best = __reduce_max_sync(~0u, __float_as_uint(top)), bits = __shfl_sync(~0u, word, t % 32);
    if (lane == __ffs(__ballot_sync(~0u, __float_as_uint(top) == best)) - 1) {
      int arm = slot * 32 + lane; float2 total = totals[warp][arm];
      total.x += 1; total.y += bits < thresholds[arm]; totals[warp][arm] = total;
      float w = rsqrtf(total.x), mean = total.y * w * w;
      #pragma unroll
      for (int i = 0; i < SLOTS; i++) if (i == slot) { means[i] = mean; widths[i] = w; }
    }
  }
  for (int arm = lane; arm < K; arm += 32) out[arm * num_runs + run] = totals[warp][arm].x;
}
