/* Empty: clang 14 includes this header, which CUDA 12 removed. Only clang-tidy sees it. */
