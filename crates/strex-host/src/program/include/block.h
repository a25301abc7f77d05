// The order in which a block's threads take turns on one CPU thread.
//
// Blocks start as a plain loop over their threads. When a thread reaches a barrier or a wave function,
// `cooperate` gives each thread a stack of its own, and those threads then run all remaining blocks.
// A wave's lanes run in order until each is at the barrier or has returned. Then the next wave runs.
//
// The threads that have not returned are linked in a ring, so a barrier is only a switch to the next
// one. Anything else that a thread waits for cuts a link ahead of it, by pointing that link to the
// scheduler. The scheduler has a stack too, and does the bookkeeping once for a whole wave or block.

namespace __strex {

struct Wave {
  Bits lanes;   // All that it has.
  Bits alive;   // Those that have not returned.
  Bits linked;  // Those that are linked in order, from `first` to `last`.
  Thread *first, *last;
};

// A block is aligned to the size of its threads, so a thread's address gives its block and its number.
constexpr size_t block_alignment = 1024 * sizeof(Thread);

struct Block {
  Thread thread[1024];
  Thread scheduler;
  Wave wave[1024 / warpSize];
  Call* call;
  void* caller;
  Bits blocks_left;  // Including this one.
  unsigned size, waves;
  // What the loop's thread does next, once it has called `cooperate`. Being a pointer, it lets the
  // compiler drop most of this file from a library whose kernels never wait.
  void (*after_loop)();
  Thread* last;  // The thread whose link closes the ring.
  bool is_ring_cut, is_wave_cut;  // Whether the link is cut after `last`, and after the running wave.
  // The votes at the coming barrier, and the totals of the barrier that opened last.
  unsigned ayes, last_ayes, noes, last_noes;
  // The running wave's lanes that wait in a wave function, and the value that each gave.
  Bits waiting, offer[warpSize];
  // Those of them whose mask is not the whole wave, and their masks.
  Bits masked, mask[warpSize];
  // The lanes that last left a wave function together, and the values that they gave.
  Bits released, result[warpSize];
#ifdef STREX_CHECKED
  unsigned running;
  struct Range { size_t start, size; } own_variables;
  // By the place in the code: memory that needs no check to read. The sanitizer fills this in.
  Range trusted[64];
  Bits returned[1024 / warpSize];  // The lanes that have run a `return;`.
#endif
};

static __thread Block* block;
struct Running { Thread* thread; };
static __thread Running running;  // The thread is null while blocks run as a plain loop.

constexpr Bits all_lanes = ~0ull >> (64 - warpSize);

STREX_FN void leave(Block& b) {
  void* abandoned;
  b.call->resume(&abandoned, b.caller);
}

[[noreturn]] STREX_RARE void fault(const char* what, const char* text = "", unsigned line = 0) {
  char* message = block->call->fault;
  int length = __builtin_snprintf(message, 400, "thread (%u, %u, %u) of block (%u, %u, %u) %s%.200s",
      threadIdx.x, threadIdx.y, threadIdx.z, blockIdx.x, blockIdx.y, blockIdx.z, what, text);
  if (line) __builtin_snprintf(message + length, 100, " at line %u", line);
  leave(*block);
  __builtin_unreachable();
}

STREX_FN Bits bit(unsigned thread) { return 1ull << thread % warpSize; }

STREX_FN Block& block_of(const Thread* thread) { return *(Block*)((size_t)thread & -block_alignment); }
STREX_FN unsigned number(const Thread* thread) { return (size_t)thread / sizeof(Thread) % 1024; }

STREX_FN void set_thread_index(unsigned thread) {
  unsigned row = thread / blockDim.x;
  STREX_SET(threadIdx, thread % blockDim.x, row % blockDim.y, row / blockDim.y);
}

// The lanes of a wave whose threads are numbered below `end`.
STREX_FN Bits lanes_below(unsigned wave, unsigned end) {
  unsigned first = wave * warpSize;
  return end <= first ? 0 : end - first >= warpSize ? all_lanes : bit(end) - 1;
}

// Tells the sanitizer that a block starts.
STREX_FN void begin_block(Block& b) {
#ifdef STREX_CHECKED
  STREX_TELL(block);
  for (unsigned w = 0; w < b.waves; w++) b.returned[w] = 0;
#endif
}

// Moves to the next block. After the last one, goes back to the launch's caller.
STREX_FN void next_block(Block& b) {
  if (!--b.blocks_left) leave(b);
  if (++blockIdx.x == gridDim.x) {
    blockIdx.x = 0;
    if (++blockIdx.y == gridDim.y) blockIdx.y = 0, blockIdx.z++;
  }
  begin_block(b);
}

// Links some lanes of a wave, at least one, in order. The caller sets the last one's link.
STREX_FN Wave& link(Block& b, unsigned w, Bits lanes) {
  Wave& wave = b.wave[w];
  if (lanes == wave.linked) return wave;
  wave.linked = lanes;
  for (Thread** to = &wave.first; lanes; lanes &= lanes - 1) {
    *to = wave.last = &b.thread[w * warpSize + __builtin_ctzll(lanes)];
    to = &wave.last->next;
  }
  return wave;
}

// Links all threads that have not returned into a ring. Gives the first, or null if there is none.
STREX_RARE Thread* link_ring(Block& b) {
  Thread *first = nullptr, **to = &first;
  for (unsigned w = 0; w < b.waves; w++) {
    if (!b.wave[w].alive) continue;
    Wave& wave = link(b, w, b.wave[w].alive);
    *to = wave.first, b.last = wave.last, to = &wave.last->next;
  }
  *to = first;
  b.is_ring_cut = b.is_wave_cut = false;
  return first;
}

// Makes the scheduler follow the block's last thread. The test spares the other threads a store, which
// would hold up the processor's loads of their links.
STREX_FN void cut_ring(Block& b) {
  if (__builtin_expect(!b.is_ring_cut, 0)) b.is_ring_cut = true, b.last->next = &b.scheduler;
}

STREX_FN Bits mask_of(const Block& b, Bits lanes) {
  return b.masked & lanes & -lanes ? b.mask[__builtin_ctzll(lanes)] : all_lanes;
}

// The waiting lanes that leave their wave function next. Lanes with the same mask form a group, and
// this is the first group whose mask names no lane of another group.
STREX_RARE Bits next_group(const Block& b, const Thread* last) {
  for (Bits left = b.waiting; left;) {
    Bits mask = mask_of(b, left), group = 0;
    for (Bits lanes = left; lanes; lanes &= lanes - 1)
      if (mask_of(b, lanes) == mask) group |= lanes & -lanes;
    if (!(mask & b.waiting & ~group)) return group;
    left &= ~group;
  }
  STREX_TELL(wave_open, 0);
  set_thread_index(number(last));
  fault("waits in a wave function whose lanes disagree about the mask");
}

// Chooses the thread that runs after `last`, whose link was cut.
STREX_FN Thread* choose(Block& b, const Thread* last) {
  unsigned w = number(last) / warpSize;
  if (b.waiting) {
    Bits lanes = b.released = b.masked ? next_group(b, last) : b.waiting;
    STREX_TELL(wave_open, lanes, b.returned[w]);
    __builtin_memcpy(b.result, b.offer, sizeof b.result);
    b.waiting &= ~lanes, b.masked &= ~lanes;
    Wave& wave = link(b, w, lanes);
    wave.last->next = &b.scheduler;
    cut_ring(b);
    return wave.first;
  }
  b.is_wave_cut = false;
  while (++w < b.waves)
    if (b.wave[w].alive) return b.wave[w].first;
  STREX_TELL(barrier_open);
  b.last_ayes = b.ayes, b.last_noes = b.noes;
  b.ayes = b.noes = 0;
  if (Thread* first = link_ring(b)) return first;
  next_block(b);
  for (w = 0; w < b.waves; w++) b.wave[w].alive = b.wave[w].lanes;
  return link_ring(b);
}

// The scheduler. It starts with a switch, whose two registers are those of the first two arguments.
STREX_RARE void schedule(Thread* me, Thread* last) {
  for (;;) {
    Switch back = switch_threads(me, choose(block_of(last), last));
    me = back.to, last = back.from;
  }
}

static inline STREX_UNCHECKED void coroutine(Thread*);
static inline STREX_UNCHECKED void run_next_blocks();

// Leaves the plain loop, in which the threads before the running one have already returned.
STREX_RARE Thread* cooperate() {
  Block& b = *block;
  unsigned leader = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  char* stack = b.call->stacks_top - return_address_bytes;
  for (unsigned i = 0; i < b.size; i++, stack -= b.call->stack_stride)
    b.thread[i] = {stack, (void*)coroutine, nullptr, nullptr};
  b.scheduler = {stack, (void*)schedule, nullptr, nullptr};
  // The loop ran on the first stack, and the leader stays there.
  b.thread[0].stack = b.thread[leader].stack;
  for (unsigned w = 0; w < b.waves; w++) {
    Bits lanes = lanes_below(w, b.size);
    b.wave[w] = {lanes, lanes & ~lanes_below(w, leader), 0, nullptr, nullptr};
  }
  b.ayes = b.noes = b.waiting = b.masked = 0;
  b.after_loop = run_next_blocks;
  return running.thread = link_ring(b);
}

// A thread's own values of the variables that all threads share, kept while the others run.
struct Paused { Thread* me; unsigned x, y, z; };

STREX_FN Paused pause() {
  Paused paused = {running.thread, threadIdx.x, threadIdx.y, threadIdx.z};
  if (!paused.me) paused.me = cooperate();
#ifndef STREX_CHECKED
  // This tells GCC that both variables are dead until `yield` sets them again. It can then drop the
  // previous `yield`'s stores, if nothing has read them from memory.
  threadIdx.~__strex_index(), running.~Running();
#endif
  return paused;
}

// Runs the other threads until it is this one's turn again.
STREX_FN Block& yield(Paused paused) {
  Thread* next = successor(paused.me);
#ifdef __clang__
  // It is never null. Without a branch here, Clang delays arithmetic past the switch and spills its inputs.
  if (!next) __builtin_trap();
#endif
  Thread* me = switch_threads(paused.me, next).to;
  if (!me) __builtin_unreachable();
  running.thread = me;
  STREX_SET(threadIdx, paused.x, paused.y, paused.z);
#ifdef STREX_CHECKED
  block->running = number(me);
#endif
  return block_of(me);
}

// Ends the running thread's part in this block. Returns when its turn comes in the next block.
STREX_STEP void finish() {
  if (!running.thread) __builtin_unreachable();
  Paused paused = pause();
  Block& b = block_of(paused.me);
  unsigned thread = number(paused.me);
  b.wave[thread / warpSize].alive &= ~bit(thread);
  cut_ring(b);
  yield(paused);
}

// Runs this thread's part of every block after the present one.
static inline STREX_UNCHECKED void run_next_blocks() {
  for (const Call& call = *block->call;;) finish(), call.entry->thread(call.values);
}

// Where a thread starts on its own stack. The switch leaves `me` in the first argument's register.
static inline STREX_UNCHECKED void coroutine(Thread* me) {
  Block& b = block_of(me);
  running.thread = me;
  set_thread_index(number(me));
#ifdef STREX_CHECKED
  b.running = number(me);
#endif
  b.call->entry->thread(b.call->values);
  run_next_blocks();
}

STREX_FN unsigned running_lane() { return number(running.thread) % warpSize; }

STREX_STEP void barrier() {
  Paused paused = pause();
#ifdef STREX_CHECKED
  cut_ring(block_of(paused.me));  // The sanitizer hears of each barrier from the scheduler.
#endif
  yield(paused);
}

// A barrier that counts votes. The totals are then in `last_ayes` and `last_noes`.
STREX_STEP Block& vote_at_barrier(bool is_aye) {
  Paused paused = pause();
  Block& b = block_of(paused.me);
  b.ayes += is_aye, b.noes += !is_aye;
  cut_ring(b);
  return yield(paused);
}

STREX_STEP Block& meet_lanes(Bits mask, Bits value) {
  Paused paused = pause();
  Block& b = block_of(paused.me);
  unsigned w = number(paused.me) / warpSize, lane = number(paused.me) % warpSize;
  if (mask != all_lanes) b.mask[lane] = mask, b.masked |= bit(lane);
  b.offer[lane] = value, b.waiting |= bit(lane);
  if (__builtin_expect(!b.is_wave_cut, 0)) b.is_wave_cut = true, b.wave[w].last->next = &b.scheduler;
  return yield(paused);
}

// Meets the other lanes of a wave function. Their values are then in `result`.
STREX_FN Block& exchange(Bits mask, Bits value) {
  STREX_TELL(wave, mask);
  return meet_lanes(mask, value);
}

}  // namespace __strex
