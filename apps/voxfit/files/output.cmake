target_sources(voxfit_core PRIVATE
    ${CMAKE_CURRENT_LIST_DIR}/canvas.c
    ${CMAKE_CURRENT_LIST_DIR}/folder.c
    ${CMAKE_CURRENT_LIST_DIR}/nifti_write.c
    ${CMAKE_CURRENT_LIST_DIR}/preview.c
    ${CMAKE_CURRENT_LIST_DIR}/results.c
    ${CMAKE_CURRENT_LIST_DIR}/../phantom/anatomy.c
    ${CMAKE_CURRENT_LIST_DIR}/../phantom/phantom.c
    ${CMAKE_CURRENT_LIST_DIR}/../phantom/phantom_write.c)
