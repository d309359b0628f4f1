/* A drawn case, and its data. The case's name says all of it:
 *
 *   drawn-OPERATION-BYTES-DATATYPE-IN_FLIGHT-RANKS-COMPUTER
 *
 * A buffer has a *slot* for each message. Every slot is written before it is sent, and read after it has arrived. A
 * timed run only touches the bytes. A checking run gives each slot other bytes, and compares them all.
 */

enum { MOST_IN_FLIGHT = 64, MOST_RANKS = 16, PERIOD = 65521 };

static struct drawn_case {
    char operation[32], datatype[16], computer[8];
    long bytes; /* in one message */
    int in_flight, ranks;
} drawn;

static int is_checking, next_rank, previous_rank;

/* A message is `type_count` of `type`, and lies in `pieces` within a slot of `slot_bytes`. */
static MPI_Datatype type;
static int type_count;
static long slot_bytes, piece_count;
static struct piece {
    int offset, bytes;
} *pieces;
static char *sent, *received;

static int is(const char *word, const char *wanted) { return strcmp(word, wanted) == 0; }
static int operation_has(const char *part) { return strstr(drawn.operation, part) != NULL; }

static void *allocate(size_t bytes) {
    void *memory = calloc(1, bytes + 1);
    require(memory != NULL, "out of memory");
    return memory;
}

static unsigned next_random(unsigned *state) { return (*state = *state * 1664525 + 1013904223) >> 16; }

static void add_piece(long offset, long bytes) { pieces[piece_count++] = (struct piece){offset, bytes}; }

/* About `bytes` of blocks that have `block` bytes and begin `stride` apart. */
static MPI_Datatype strided_blocks(long bytes, int block, int stride) {
    MPI_Datatype made;
    int blocks = (bytes + block - 1) / block;
    for (int i = 0; i < blocks; i++) add_piece((long)i * stride, block);
    MPI_Type_vector(blocks, block / 8, stride / 8, MPI_DOUBLE, &made);
    slot_bytes = (long)blocks * stride;
    return made;
}

/* The position, the id and the charge of each of some particles. */
static MPI_Datatype particles(long bytes) {
    struct particle {
        double position[3], force[3];
        int id, cell;
        double charge;
    };
    int lengths[] = {3, 1, 1}, count = (bytes + 35) / 36;
    MPI_Aint offsets[] = {0, offsetof(struct particle, id), offsetof(struct particle, charge)};
    MPI_Datatype fields[] = {MPI_DOUBLE, MPI_INT, MPI_DOUBLE}, one, made;
    for (long i = 0; i < count; i++)
        for (int field = 0; field < 3; field++)
            add_piece(i * sizeof(struct particle) + offsets[field], lengths[field] * (field == 1 ? 4 : 8));
    MPI_Type_create_struct(3, lengths, offsets, fields, &one);
    MPI_Type_contiguous(count, one, &made);
    MPI_Type_free(&one);
    slot_bytes = count * sizeof(struct particle);
    return made;
}

/* Runs of one to three doubles, at irregular distances. */
static MPI_Datatype mesh_nodes(long bytes) {
    int *lengths = allocate(bytes + 8), *indices = allocate(bytes + 8), end = 0;
    unsigned state = 1;
    for (long left = bytes; left > 0; left -= 8 * lengths[piece_count - 1]) {
        indices[piece_count] = end, lengths[piece_count] = 1 + next_random(&state) % 3;
        end += lengths[piece_count] + 1 + next_random(&state) % 3;
        add_piece(8L * indices[piece_count], 8 * lengths[piece_count]);
    }
    MPI_Datatype made;
    MPI_Type_indexed(piece_count, lengths, indices, MPI_DOUBLE, &made);
    free(lengths), free(indices);
    slot_bytes = 8L * end;
    return made;
}

/* Makes the datatype. The blocks of a column or a face leave room between them for `sharers` - 1 others. */
static void make_datatype(int sharers) {
    piece_count = 0;
    if (is(drawn.datatype, "bytes") || is(drawn.datatype, "doubles")) {
        int unit = is(drawn.datatype, "bytes") ? 1 : 8;
        type = unit == 1 ? MPI_BYTE : MPI_DOUBLE, type_count = (drawn.bytes + unit - 1) / unit;
        pieces = allocate(sizeof *pieces);
        add_piece(0, slot_bytes = (long)type_count * unit);
        return;
    }
    pieces = allocate((drawn.bytes / 8 + 4) * sizeof *pieces);
    MPI_Datatype made = is(drawn.datatype, "column")      ? strided_blocks(drawn.bytes, 8, 8 * sharers)
                        : is(drawn.datatype, "face")      ? strided_blocks(drawn.bytes, 256, 256 * sharers)
                        : is(drawn.datatype, "particles") ? particles(drawn.bytes)
                        : is(drawn.datatype, "mesh")      ? mesh_nodes(drawn.bytes)
                                                          : MPI_DATATYPE_NULL;
    require(made != MPI_DATATYPE_NULL, "there is no such datatype");
    MPI_Type_create_resized(made, 0, slot_bytes, &type);
    MPI_Type_commit(&type);
    MPI_Type_free(&made);
    type_count = 1;
}

static void make_buffers(int slots) {
    sent = allocate(slots * slot_bytes), received = allocate(slots * slot_bytes);
}

static void free_data(void) {
    if (type != MPI_BYTE && type != MPI_DOUBLE) MPI_Type_free(&type);
    free(pieces), free(sent), free(received);
}

static char *slot(char *buffer, int index) { return buffer + index * slot_bytes; }

/* At least PERIOD of the bytes that `owner` has in its slot `index`, from `offset` on, in a checking run. */
static const char *right_bytes(int owner, int index, long offset) {
    static char noise[2 * PERIOD];
    static unsigned state;
    for (int i = state ? PERIOD : 0; i < PERIOD; i++) noise[i] = noise[PERIOD + i] = next_random(&state);
    return noise + (offset + 101L * owner + 1709L * index + 7L * generation) % PERIOD;
}

static long at_most_a_period(long bytes) { return bytes < PERIOD ? bytes : PERIOD; }

/* Writes this rank's data for message `index` at `to`. */
static void produce(char *to, int index) {
    static int calls;
    if (!is_checking) memset(to, ++calls, slot_bytes);
    for (long at = 0; is_checking && at < slot_bytes; at += PERIOD)
        memcpy(to + at, right_bytes(rank, index, at), at_most_a_period(slot_bytes - at));
}

static void touch(const char *from, long bytes) {
    typedef unsigned long words __attribute__((vector_size(16), aligned(1), may_alias));
    static volatile unsigned long total;
    words sums[2] = {{0}};
    long at = 0;
    for (; at + 64 <= bytes; at += 64) {
        const words *line = (const words *)(from + at);
        sums[0] += line[0] + line[1], sums[1] += line[2] + line[3];
    }
    for (; at < bytes; at += 8) sums[0][0] += from[at];
    total += sums[0][0] + sums[0][1] + sums[1][0] + sums[1][1];
}

/* Reads at `from` what `owner` has produced for its message `index`. */
static void consume(const char *from, int owner, int index) {
    if (!is_checking) touch(from, slot_bytes);
    for (const struct piece *it = pieces; is_checking && it < pieces + piece_count; it++)
        for (long at = it->offset, end = at + it->bytes; at < end; at += PERIOD)
            require(!memcmp(from + at, right_bytes(owner, index, at), at_most_a_period(end - at)), "wrong result");
}

static void produce_all(char *to, int slots) {
    for (int i = 0; i < slots; i++) produce(slot(to, i), i);
}

static void consume_all(char *from, int owner, int slots) {
    for (int i = 0; i < slots; i++) consume(slot(from, i), owner, i);
}

/* Work between a start and its wait, on the even ranks, the odd ones or all. It is a count of steps and not a time,
 * since ranks may share a core, and takes about as long as moving `bytes` does. */
static void compute_beside(long bytes) {
    static volatile unsigned result;
    if (!is(drawn.computer, "all") && !is(drawn.computer, rank % 2 ? "odd" : "even")) return;
    unsigned state = result;
    for (long step = 0; step < 200 + bytes / 16; step++) next_random(&state), state ^= state >> 9;
    result = state;
}

/* One operation of a family. `once` moves `drawn.in_flight` messages. */
struct operation {
    const char *name;
    void (*once)(void);
};
