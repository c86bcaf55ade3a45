#include "gemm.cuh"

#include <cublas_v2.h>

namespace
{

constexpr int side = 1280;
constexpr size_t cells = static_cast<size_t>(side) * side;

/* Small whole numbers keep every sum exact, in whatever order it is made. */
std::vector<float> make_matrix(uint32_t seed)
{
    std::vector<float> matrix(cells);
    for (size_t i = 0; i < cells; i++)
        matrix[i] = static_cast<float>(pattern_word(seed, i) >> 29U) - 3.0F;
    return matrix;
}

std::vector<double> multiply(const std::vector<float> &matrix, const std::vector<double> &vector)
{
    std::vector<double> product(side);
    for (size_t i = 0; i < cells; i++)
        product[i % side] += matrix[i] * vector[i / side]; /* column-major, as in cuBLAS */
    return product;
}

} // namespace

void check_gemm(Block block)
{
    const size_t bytes = cells * sizeof(float);
    CHECK_AT_MOST(3 * bytes, block.bytes);
    auto *device_a = static_cast<float *>(block.address);
    float *device_b = device_a + cells;
    float *device_c = device_b + cells;
    const std::vector<float> a = make_matrix(1);
    const std::vector<float> b = make_matrix(2);
    CHECK_CUDA(cudaMemcpy(device_a, a.data(), bytes, cudaMemcpyHostToDevice));
    CHECK_CUDA(cudaMemcpy(device_b, b.data(), bytes, cudaMemcpyHostToDevice));
    write_pattern(cudaStreamLegacy, {device_c, bytes}, 3); /* no earlier product may linger */

    cublasHandle_t handle = nullptr;
    CHECK_EQUAL(cublasCreate(&handle), CUBLAS_STATUS_SUCCESS);
    const float one = 1;
    const float zero = 0;
    const cublasStatus_t gemm_status =
        cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, side, side, side, &one, device_a, side,
                    device_b, side, &zero, device_c, side);
    CHECK_EQUAL(cublasDestroy(handle), CUBLAS_STATUS_SUCCESS);
    CHECK_EQUAL(gemm_status, CUBLAS_STATUS_SUCCESS);
    std::vector<float> c(cells);
    CHECK_CUDA(cudaMemcpy(c.data(), device_c, bytes, cudaMemcpyDeviceToHost));

    /* C x = A (B x) costs the CPU n^2 steps, not n^3, and no zero in x hides a wrong cell. */
    std::vector<double> x(side);
    for (size_t i = 0; i < x.size(); i++)
        x[i] = static_cast<double>(i + 1);
    CHECK(multiply(c, x) == multiply(a, multiply(b, x)));
}
