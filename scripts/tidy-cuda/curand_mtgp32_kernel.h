/* Empty: clang includes this header of cuRAND, which we do not need. Only clang-tidy sees it. */
