// The accounts of simulator.py, a thread for each, and their observations. Money is in doubles, as it is there.

__device__ __forceinline__ double sign(double number) { return (number > 0) - (number < 0); }

// Moves the position toward `wanted` on one book. Gives 1 if that closed a trade.
__device__ __forceinline__ int fill(
    Account& account, const Tape& tape, const Terms& terms, long long book, double wanted, bool forced) {
    const double before = account.position;
    const double size = fabs(wanted - before);
    if (book == NO_BOOK || wanted == before) return 0;
    const long long first = (2 * book + (wanted > before ? BUY : SELL)) * LEVELS;
    double offered = 0;
    double reached = 0;
    double value = 0;
    for (int level = 0; level < LEVELS && reached < size; ++level) {
        const double further = fmin(offered += tape.sizes[first + level], size);
        value += (further - reached) * tape.prices[first + level];
        reached = further;
    }
    if (forced) {
        value += (size - reached) * tape.prices[first + LEVELS - 1];
        reached = size;
    }
    const double quantity = sign(wanted - before) * reached;
    const double fees =
        terms.fee_per_lot / terms.lot_size * reached + terms.fee_bps * 1e-4 * terms.multiplier * fabs(value);
    value *= sign(wanted - before);

    // The unit state.
    double after = before + quantity;
    if (fabs(after - wanted) < DUST * terms.lot_size) after = wanted;
    if (fabs(after) < DUST * terms.lot_size) after = 0;
    account.position = after;
    account.cash -= value * terms.multiplier + fees;
    account.fees += fees;

    // The trade context. A trade ends when the position returns to zero or changes sign.
    if (quantity != 0) account.since_fill = 0;
    if (sign(after) == sign(before)) {
        if (fabs(after) > fabs(before)) account.entry_price = (account.entry_price * before + value) / after;
        return 0;
    }
    account.entry_price = after != 0 ? value / quantity : 0;
    account.age = account.best = account.worst = 0;
    return before != 0;
}

// Takes the action that is in the page, and completes its row. A player's `row` counts the steps of this rollout.
extern "C" __global__ void trade(
    Tape tape, Terms terms, const float* isv, unsigned long long seed, Account* accounts, Player* players,
    Sums* all_sums, Page* pages, Ending* endings) {
    const int env = blockIdx.x * blockDim.x + threadIdx.x;
    if (env >= BATCH) return;
    Account account = accounts[env];
    Player& player = players[env];
    Sums& sums = all_sums[env];
    Page& page = page_of(pages, player, env);
    const int step = step_of(player);
    const long long decision = account.decision;
    const bool valid = !player.resetting;
    double reward = 0;
    bool ended = false;
    if (valid) {
        const bool last = account.steps_left == 1;
        const bool closing = tape.close_books[decision] != NO_BOOK;
        account.age += account.position != 0;
        account.since_fill += 1;
        int closed = fill(
            account, tape, terms, tape.fill_books[decision],
            last ? 0 : (page.actions[step] - ACTIONS / 2) * terms.lot_size, last);
        closed += fill(account, tape, terms, tape.close_books[decision], 0, true);

        const double mid = tape.next_mids[decision];
        account.equity = account.cash + account.position * mid * terms.multiplier;
        const double worth = account.cash + account.position * tape.marks[decision] * terms.multiplier;
        reward = worth - account.rewarded;
        account.rewarded = worth;  // adding the reward would round, and pay the difference on a step that earns nothing
        account.unrealised = account.position / terms.lot_size * (mid - account.entry_price);
        account.best = fmax(account.best, account.unrealised);
        account.worst = fmin(account.worst, account.unrealised);
        account.steps_left -= 1;
        account.decision += !closing;
        ended = closing || last;

        const double weight = pow(double(isv[at::gamma]), 2.0 * account.length);
        account.early += weight * reward;
        account.early_steps += weight;
        account.length += 1;
        account.rewarded_steps += float(reward) != 0;
        account.discounted = isv[at::gamma] * account.discounted + reward;
        sums.steps += 1;
        sums.market_steps += 1;
        sums.closed_trades += closed;
        sums.return_high = fmax(sums.return_high, account.discounted);
        sums.return_low = fmin(sums.return_low, account.discounted);
        if (ended) {
            sums.episodes += 1;
            sums.episode_steps += account.length;
            sums.episode_rewards += account.rewarded_steps;
            sums.episode_returns += account.equity;
            sums.episode_squares += account.equity * account.equity;
            const double early_rate = account.early / account.early_steps;
            const double rate = account.equity / account.length;
            const double steady = clamped(0.0, fmin(early_rate, rate), fmax(early_rate, rate));
            const double foreseen = account.early + steady * (account.length - account.early_steps);
            sums.early_returns += account.early;
            sums.early_squares += account.early * account.early;
            sums.early_products += account.early * account.equity;
            sums.steady_returns += foreseen;
            sums.steady_squares += foreseen * foreseen;
            sums.steady_products += foreseen * account.equity;
        }
    } else {
        account = {};
        account.decision = (bits_for(seed, player, env, ACTIONS, EPISODE_START) >> 32) * tape.decisions >> 32;
        account.steps_left = terms.episode_steps;
    }
    page.rewards[step] = reward;
    page.terminated[step] = ended;
    page.valid[step] = valid;
    page.labels[step] = tape.labels[decision];
    accounts[env] = account;
    endings[player.row * BATCH + env] = {float(account.rewarded), ended ? int(account.length) : valid ? 0 : -1};
    player.ended = ended;
    player.resetting = ended;
    player.row += 1;
    player.clock += 1;
}

__device__ __forceinline__ double account_feature(
    int input, const Account& account, const Tape& tape, const Terms& terms) {
    const double unit = terms.lot_size * terms.multiplier;
    switch (input) {
        case feature::position: return account.position / terms.lot_size;
        case feature::entry_distance:
            return account.position != 0 ? tape.mids[account.decision] - account.entry_price : 0;
        case feature::episode_profit: return account.equity / unit;
        case feature::episode_fees: return account.fees / unit;
        case feature::trade_age: return log1pf(account.age);
        case feature::unrealised_profit: return account.unrealised;
        case feature::best_excursion: return account.best;
        case feature::worst_excursion: return account.worst;
        case feature::steps_since_fill: return log1pf(account.since_fill);
        default: return account.steps_left / double(terms.episode_steps);
    }
}

// Writes the observation to the pages, and scaled as the network's input. A warp takes an environment.
// `encoding` is null, except in a run of format 1, whose pages hold scaled observations.
// An observation that begins a page also ends the page before. The buffer has a page more than a rollout, for the last.
extern "C" __global__ void observe(
    Tape tape, Terms terms, const float* encoding, const Scale* scales, const Account* accounts, const Player* players,
    Page* pages, Half* inputs, float* input_scales) {
    const int env = warp_in_grid();
    if (env >= BATCH) return;
    const Account& account = accounts[env];
    const int step = step_of(players[env]);
    Page* const page = &page_of(pages, players[env], env);
    for (int input = lane_index(); input < INPUTS; input += 32) {
        const float raw = input < feature::COUNT
                              ? float(account_feature(input, account, tape, terms))
                              : tape.features[account.decision * (INPUTS - feature::COUNT) + input - feature::COUNT];
        const float stored =
            encoding ? clamped((raw - encoding[input]) / encoding[INPUTS + input], -SCALED_LIMIT, SCALED_LIMIT) : raw;
        page->observations[step][input] = stored;
        if (step == 0 && players[env].row > 0) page[-BATCH].observations[PAGE_STEPS][input] = stored;
    }
    __syncwarp();
    const float scale = stage_observation(page->observations[step], scales, true, inputs, env);
    if (lane_index() == 0) input_scales[env] = scale;
}

extern "C" __global__ void begin_rollout(Player* players, Sums* sums) {
    const int env = blockIdx.x * blockDim.x + threadIdx.x;
    if (env < BATCH) {
        players[env].row = 0;
        sums[env] = {};
    }
}
