/* The C API: cc embed.c $(pkg-config --cflags --libs minirt) && ./a.out embed/average.onnxtxt */

#include <minirt/c_api.h>
#include <stdio.h>
#include <stdlib.h>

static void check(minirt_status status) {
  if (status != MINIRT_OK) {
    fprintf(stderr, "%s\n", minirt_last_error());
    exit(1);
  }
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "Usage: embed average.onnxtxt\n");
    return 2;
  }
  minirt_model* model = NULL;
  check(minirt_model_load(argv[1], NULL, &model));

  float table[] = {1, 2, 3, 10, 20, 30};
  const int64_t shape[] = {2, 3};
  minirt_tensor* input = NULL;
  check(minirt_tensor_view(MINIRT_FLOAT32, table, shape, 2, &input));

  const char* input_name = "table";
  const char* output_name = "means";
  minirt_tensor* output = NULL;
  check(minirt_model_run(model, NULL, &input_name, &input, 1, &output_name, &output, 1));

  const void* means = NULL;
  check(minirt_tensor_data(output, MINIRT_FLOAT32, &means));
  for (int row = 0; row < minirt_tensor_size(output); ++row) {
    printf("Row %d averages %g\n", row, ((const float*)means)[row]);
  }

  minirt_tensor_free(output);
  minirt_tensor_free(input);
  minirt_model_free(model);
  return 0;
}
