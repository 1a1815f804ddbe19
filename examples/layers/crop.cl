// The arguments are the inputs, the outputs, then the declared attributes. Each work item makes one output element.
__kernel void Crop(__global const INPUT0_TYPE *image, __global OUTPUT0_TYPE *cropped,
                   int top, int left, int height, int width) {
    int item = get_global_id(0);
    int c = item % OUTPUT0_DIM3, pixel = item / OUTPUT0_DIM3;
    int x = pixel % width, y = pixel / width % height, n = pixel / (width * height);
    cropped[item] = image[((n * INPUT0_DIM1 + top + y) * INPUT0_DIM2 + left + x) * INPUT0_DIM3 + c];
}
