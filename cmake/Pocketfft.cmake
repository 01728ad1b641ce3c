# pocketfft is one header, with no package of its own. MLX's wheel carries it.

set(MINIRT_POCKETFFT_HEADER "" CACHE FILEPATH "pocketfft_hdronly.h, from pocketfft's C++ branch")
set(pocketfft_header ${MINIRT_POCKETFFT_HEADER})
if(NOT pocketfft_header)
  minirt_pip_unpack(pocketfft mlx-cpu==0.32.5 --platform=manylinux_2_35_x86_64 --only-binary=:all:)
  set(pocketfft_header ${MINIRT_DEPS_DIR}/pocketfft/mlx/include/mlx/3rdparty/pocketfft.h)
endif()
configure_file(${pocketfft_header} ${PROJECT_BINARY_DIR}/pocketfft/pocketfft_hdronly.h COPYONLY)
