// The convolutions, as products whose rows are gathered: model/convolution.py has the geometry.
//
// Images are FP16 [row][y][x][channel]. A lane's fragment is eight neighbouring channels, so it is one 16-byte load
// from wherever its patch lies, and no patch is ever written out. Neighbouring patches overlap, and L1 serves that.

constexpr int WARP_ROWS = 16;      // the rows of a product that one warp takes
constexpr int SLICE_COLUMNS = 64;  // the most columns of a product that one warp takes

__device__ constexpr int input_height(Convolution layer) { return layer.height + layer.taps - 1; }
__device__ constexpr int input_width(Convolution layer) { return layer.width + layer.taps - 1; }
__device__ constexpr int input_size(Convolution layer) {
    return input_height(layer) * input_width(layer) * layer.channels;
}

struct Pixel {
    int row, y, x;
    __device__ __forceinline__ Pixel(unsigned number, unsigned height, unsigned width)
        : row(number / (height * width)), y(number / width % height), x(number % width) {}
};

__device__ __forceinline__ uint4 eight_halves(const Half* place) { return *reinterpret_cast<const uint4*>(place); }
__device__ __forceinline__ HalfPair two_halves(const Half* place) { return *reinterpret_cast<const HalfPair*>(place); }

// Where the patch of an output pixel starts in the layer's input, and where an element lies from there.
__device__ __forceinline__ int patch_start(Convolution layer, unsigned number) {
    const Pixel pixel(number, layer.height, layer.width);
    return pixel.row * input_size(layer) + (pixel.y * input_width(layer) + pixel.x) * layer.channels;
}

__device__ __forceinline__ int patch_offset(Convolution layer, unsigned element) {
    const unsigned run = layer.taps * layer.channels;
    return element / run * input_width(layer) * layer.channels + element % run;
}

// Calls function(Depth<depth>()), which makes a launch's argument a compile-time constant.
template <int NUMBER>
struct Depth {
    static constexpr int value = NUMBER;
};

template <int FIRST, int LAST, class Function>
__device__ __forceinline__ void at_depth(int depth, Function function) {
    if (depth == FIRST) function(Depth<FIRST>());
    else if constexpr (FIRST < LAST) at_depth<FIRST + 1, LAST>(depth, function);
}

// rows[WARP_ROWS][INNER] times the transpose of weights[columns][INNER], by one warp.
// load(row, element) gives eight elements, and store(row, column, sums, fetched) takes two columns. Whatever it needs
// from memory, fetch(row, column) gives it: loads between the stores would each be waited for in turn.
template <int INNER, int MOST_COLUMNS, class Load, class Fetch, class Store>
__device__ __forceinline__ void gathered_product(
    const Half* weights, int columns, Load load, Fetch fetch, Store store) {
    constexpr int STEPS = INNER / 32;
    constexpr int COLUMN_TILES = MOST_COLUMNS / 16;
    const int lane = lane_index();
    const auto row_of = [&](int own) { return own / 2 * 8 + lane % 4 * 2 + own % 2; };
    decltype(fetch(0, 0)) fetched[4][COLUMN_TILES];
#pragma unroll
    for (int i = 0; i < 4 * COLUMN_TILES; ++i)
        fetched[i % 4][i / 4] = fetch(row_of(i % 4), min(i / 4 * 16, columns - 16) + lane / 4 * 2);
    float4 sums[2][COLUMN_TILES] = {};
#pragma unroll 4
    for (int step = 0; step < STEPS; ++step) {
        const uint4 bands[2] = {load(lane / 4, step * 32 + lane % 4 * 8), load(8 + lane / 4, step * 32 + lane % 4 * 8)};
#pragma unroll
        for (int tile = 0; tile < COLUMN_TILES; ++tile) {
            const uint4* fragments =
                reinterpret_cast<const uint4*>(weights) + (min(tile, columns / 16 - 1) * STEPS + step) * 64 + lane;
            const uint4 first = fragments[0], second = fragments[32];
#pragma unroll
            for (int band = 0; band < 2; ++band) {
                multiply_add(sums[band][tile], first, make_uint2(bands[band].x, bands[band].y));
                multiply_add(sums[band][tile], second, make_uint2(bands[band].z, bands[band].w));
            }
        }
    }
#pragma unroll
    for (int own = 0; own < 4; ++own)
#pragma unroll
        for (int tile = 0; tile < COLUMN_TILES; ++tile) {
            const float4 sum = sums[own / 2][tile];
            if (tile * 16 < columns)
                store(
                    row_of(own), tile * 16 + lane / 4 * 2,
                    own % 2 ? make_float2(sum.y, sum.w) : make_float2(sum.x, sum.z), fetched[own][tile]);
        }
}

// Builds the first layer's input from the pool's frames, for both ends of each row. A thread takes eight channels.
extern "C" __global__ void stage_images(
    Pool pool, const Scale* __restrict__ scales, const Row* __restrict__ batch, Half* images) {
    constexpr Convolution layer = CONVOLUTIONS[0];
    constexpr unsigned PARTS = layer.channels / 8;
    constexpr unsigned BLOCK = layer.fold * layer.fold;
    constexpr unsigned FRAME_PLANES = PLANES / STACK;
    const unsigned number = blockIdx.x * blockDim.x + threadIdx.x;
    const Pixel pixel(number / PARTS, input_height(layer), input_width(layer));
    if (pixel.row >= 2 * BATCH) return;
    const Row& row = batch[pixel.row % BATCH];
    const Page& page = pool.pages[row.row / PAGE_STEPS];
    const int step = row.row % PAGE_STEPS + pixel.row / BATCH * row.steps;
    const int oldest = STACK - 1 - page.ages[step];
    const bool valid = row.valid;
    float values[8];
#pragma unroll
    for (unsigned i = 0; i < 8; ++i) {
        const unsigned channel = number % PARTS * 8 + i;
        const unsigned plane = channel / BLOCK;
        const int place = plane / FRAME_PLANES;
        const int y = pixel.y * FIRST_STRIDE + channel % BLOCK / layer.fold;
        const int x = pixel.x * FIRST_STRIDE + channel % layer.fold;
        const bool exists = valid && plane < PLANES;
        const bool stored = exists && !(ZERO_PADDED && place < oldest);
        const float raw =
            stored ? page.frames[step + max(place, oldest)][(plane % FRAME_PLANES * IMAGE_HEIGHT + y) * IMAGE_WIDTH + x]
                   : 0;
        values[i] = exists ? scaled(raw, scales[plane]) * PIXEL_SCALE : 0;
    }
    reinterpret_cast<uint4*>(images + layer.input)[number] = make_uint4(
        to_halves(values[0], values[1]), to_halves(values[2], values[3]), to_halves(values[4], values[5]),
        to_halves(values[6], values[7]));
}

// One layer of the three forward passes. The last writes the MLP's inputs.
extern "C" __global__ __launch_bounds__(128) void convolve(
    int depth, Packed online, Packed target, const float* input_scales, Half* images, Half* inputs) {
    at_depth<0, CONVOLUTION_DEPTH - 1>(depth, [&](auto constant) {
        constexpr int LAYER = decltype(constant)::value;
        constexpr Convolution layer = CONVOLUTIONS[LAYER];
        constexpr int PIXELS = BATCH * layer.height * layer.width;
        constexpr int PASS_WARPS = ceil_div(PIXELS, WARP_ROWS);
        const int pass = warp_in_grid() / PASS_WARPS;
        const int first = warp_in_grid() % PASS_WARPS * WARP_ROWS;
        const int end = min(pass, 1);
        if (pass > TARGET) return;
        const Packed network = pass == TARGET ? target : online;
        const Half* below = images + layer.input + (LAYER == 0 ? end : pass) * (BATCH * input_size(layer));
        const auto load = [&](int row, int element) {
            return eight_halves(
                below + patch_start(layer, min(first + row, PIXELS - 1)) + patch_offset(layer, element));
        };
        const auto bias_of = [&](int, int filter) {
            return *reinterpret_cast<const float2*>(network.vectors + layer.vectors + filter);
        };
        gathered_product<layer.inner, layer.filters>(
            network.weights + layer.weights, layer.filters, load, bias_of,
            [&](int row, int filter, float2 sums, float2 bias) {
                if (first + row >= PIXELS) return;
                const Pixel pixel(first + row, layer.height, layer.width);
                Half* place;
                float shrink = 1;
                if constexpr (LAYER + 1 < CONVOLUTION_DEPTH) {
                    constexpr Convolution above = CONVOLUTIONS[LAYER + 1];
                    const int folded = pixel.y / above.fold * input_width(above) + pixel.x / above.fold;
                    const int within = pixel.y % above.fold * above.fold + pixel.x % above.fold;
                    place = images + above.input + (pass * BATCH + pixel.row) * input_size(above) +
                            folded * above.channels + within * layer.filters + filter;
                } else {
                    const int feature = (pixel.y * layer.width + pixel.x) * layer.filters + filter;
                    place = inputs + tiled(pass * ROWS + pixel.row, feature, LAYERS[0].inner);
                    if (INPUTS > 0) shrink = 1 / input_scales[end * ROWS + pixel.row];
                }
                *reinterpret_cast<HalfPair*>(place) =
                    to_halves(fmaxf(sums.x + bias.x, 0) * shrink, fmaxf(sums.y + bias.y, 0) * shrink);
            });
    });
}

// Stores two deltas, each only if its ReLU was open.
__device__ __forceinline__ void store_through_relu(Half* place, HalfPair open, float2 deltas) {
    *reinterpret_cast<HalfPair*>(place) = to_halves(open & 0x7fff ? deltas.x : 0, open & 0x7fff0000 ? deltas.y : 0);
}

// From the deltas of layer `depth` to those of the layer below. The MLP's first layer counts as one deeper than the
// last. Fresh rows train the policy head alone, so they stop here.
extern "C" __global__ __launch_bounds__(128) void spread_deltas(
    int depth, const Half* transposed_weights, Saved saved, Half* images) {
    take_turn();
    at_depth<1, CONVOLUTION_DEPTH>(depth, [&](auto constant) {
        constexpr int LAYER = decltype(constant)::value;
        constexpr Convolution below = CONVOLUTIONS[LAYER - 1];
        if constexpr (LAYER == CONVOLUTION_DEPTH) {
            constexpr Layer layer = LAYERS[0];
            constexpr int ROW_WARPS = ceil_div(PRIORITIZED_ROWS, WARP_ROWS);
            const int first = warp_in_grid() % ROW_WARPS * WARP_ROWS;
            const int slice = warp_in_grid() / ROW_WARPS * SLICE_COLUMNS;
            if (slice >= FEATURES) return;
            const auto load = [&](int row, int element) {
                return eight_halves(saved.halves + layer.before_norm + tiled(first + row, element, layer.columns));
            };
            const Half* weights = transposed_weights + layer.weights + slice * layer.columns;
            const auto features_at = [&](int row, int column) {
                return two_halves(saved.halves + layer.input + tiled(first + row, slice + column, layer.inner));
            };
            gathered_product<layer.columns, SLICE_COLUMNS>(
                weights, FEATURES - slice, load, features_at, [&](int row, int column, float2 sums, HalfPair features) {
                    if (first + row >= PRIORITIZED_ROWS) return;
                    store_through_relu(
                        images + below.deltas + (first + row) * FEATURES + slice + column, features, sums);
                });
        } else {
            constexpr Convolution layer = CONVOLUTIONS[LAYER];
            constexpr int PIXELS = PRIORITIZED_ROWS * input_height(layer) * input_width(layer);
            constexpr int SLICES = layer.channels / SLICE_COLUMNS;
            constexpr int INNER = layer.taps * layer.taps * layer.filters;
            static_assert(layer.channels % SLICE_COLUMNS == 0 && layer.filters % 32 == 0);
            const int first = warp_in_grid() / SLICES * WARP_ROWS;
            const int slice = warp_in_grid() % SLICES * SLICE_COLUMNS;
            if (first >= PIXELS) return;
            const auto load = [&](int row, unsigned element) {
                const Pixel pixel(min(first + row, PIXELS - 1), input_height(layer), input_width(layer));
                const unsigned tap = element / layer.filters;
                const unsigned y = pixel.y - tap / layer.taps;
                const unsigned x = pixel.x - tap % layer.taps;
                const int place =
                    ((pixel.row * layer.height + y) * layer.width + x) * layer.filters + element % layer.filters;
                return y < layer.height && x < layer.width ? eight_halves(images + layer.deltas + place)
                                                           : make_uint4(0, 0, 0, 0);
            };
            const auto inputs_at = [&](int row, int column) {
                return two_halves(
                    images + layer.input + min(first + row, PIXELS - 1) * layer.channels + slice + column);
            };
            gathered_product<INNER, SLICE_COLUMNS>(
                transposed_weights + layer.weights + slice * INNER, SLICE_COLUMNS, load, inputs_at,
                [&](int row, int column, float2 sums, HalfPair inputs) {
                    if (first + row >= PIXELS) return;
                    const Pixel pixel(first + row, input_height(layer), input_width(layer));
                    const unsigned channel = slice + column;
                    const unsigned within = channel / below.filters;
                    const int y = pixel.y * layer.fold + within / layer.fold;
                    const int x = pixel.x * layer.fold + within % layer.fold;
                    Half* place = images + below.deltas +
                                  ((pixel.row * below.height + y) * below.width + x) * below.filters +
                                  channel % below.filters;
                    store_through_relu(place, inputs, sums);
                });
        }
    });
}

// Sums the convolutions' gradients. A layer has few tiles and very many pixels, so each tile's sum is split over
// blocks. `gradients` adds the parts.
extern "C" __global__ __launch_bounds__(THREADS) void convolution_gradients(const Half* images, float* parts) {
    take_turn();
    int depth = 0;
#pragma unroll
    for (int above = 1; above < CONVOLUTION_DEPTH; ++above) depth += int(blockIdx.x) >= CONVOLUTIONS[above].first_part;
    at_depth<0, CONVOLUTION_DEPTH - 1>(depth, [&](auto constant) {
        constexpr Convolution layer = CONVOLUTIONS[decltype(constant)::value];
        constexpr int PIXELS = PRIORITIZED_ROWS * layer.height * layer.width;
        constexpr int BANDS = ceil_div(ceil_div(PIXELS, 16), layer.splits);
        const int part = blockIdx.x - layer.first_part;
        const int tile = part / layer.splits;
        const int lane = lane_index();
        const int first = part % layer.splits * BANDS * 16 + lane / 4;
        const int element = tile / (layer.columns / 32) * 32 + lane % 4 * 8;
        const int filter = tile % (layer.columns / 32) * 32 + lane % 4 * 8;
        const Half* patches = images + layer.input + patch_offset(layer, element);
        float totals[TILE_PARTS];
        tile_product<BANDS>(
            [&](int eighth) {  // the tiles after the weights' are the bias's
                const int start = patch_start(layer, min(first + 8 * eighth, PIXELS - 1));
                return element < layer.inner ? eight_halves(patches + start) : make_uint4(ONES, ONES, ONES, ONES);
            },
            [&](int eighth) {
                const int pixel = first + 8 * eighth;
                return pixel < PIXELS && filter < layer.filters
                           ? eight_halves(images + layer.deltas + pixel * layer.filters + filter)
                           : make_uint4(0, 0, 0, 0);
            },
            totals);
        reinterpret_cast<float4*>(parts)[blockIdx.x * THREADS + threadIdx.x] =
            make_float4(totals[0], totals[1], totals[2], totals[3]);
    });
}
