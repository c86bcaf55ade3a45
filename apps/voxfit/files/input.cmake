target_sources(voxfit_core PRIVATE
    ${CMAKE_CURRENT_LIST_DIR}/assign.c
    ${CMAKE_CURRENT_LIST_DIR}/file_order.c
    ${CMAKE_CURRENT_LIST_DIR}/geometry.c
    ${CMAKE_CURRENT_LIST_DIR}/grid_match.c
    ${CMAKE_CURRENT_LIST_DIR}/nifti_header.c
    ${CMAKE_CURRENT_LIST_DIR}/nifti_read.c
    ${CMAKE_CURRENT_LIST_DIR}/numbers.c
    ${CMAKE_CURRENT_LIST_DIR}/protocol.c
    ${CMAKE_CURRENT_LIST_DIR}/scan.c
    ${CMAKE_CURRENT_LIST_DIR}/scan_pack.c
    ${CMAKE_CURRENT_LIST_DIR}/settings.c
    ${CMAKE_CURRENT_LIST_DIR}/sidecar.c
    ${CMAKE_CURRENT_LIST_DIR}/voxel_types.c)
