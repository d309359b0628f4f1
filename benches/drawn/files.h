/* Drawn cases of files, which stay in the page cache. The datatype is the view's, and the memory has no gaps. The ranks'
 * columns and faces interleave, and with any other datatype each rank has a stretch of its own. */

static MPI_File drawn_file;

static void write_file(int is_collective) {
    produce(sent, 0);
    (is_collective ? MPI_File_write_at_all : MPI_File_write_at)(drawn_file, 0, sent, slot_bytes, MPI_BYTE, MPI_STATUS_IGNORE);
}

static void read_file(int is_collective) {
    (is_collective ? MPI_File_read_at_all : MPI_File_read_at)(drawn_file, 0, received, slot_bytes, MPI_BYTE, MPI_STATUS_IGNORE);
    consume(received, rank, 0);
}

/* A checking run both writes and reads, and times neither. */
static void access_file(void (*timed)(int is_collective)) {
    int is_collective = operation_has("_all");
    if (!is_checking) {
        timed(is_collective);
        return;
    }
    write_file(is_collective);
    MPI_Barrier(MPI_COMM_WORLD);
    read_file(is_collective);
}

static void write_once(void) { access_file(write_file); }
static void read_once(void) { access_file(read_file); }

static void open_files(void) {
    char path[256];
    snprintf(path, sizeof path, "%s/weft-race-%d", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp", (int)getpid());
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, MPI_COMM_WORLD);
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, bytes;
    require(MPI_File_open(MPI_COMM_WORLD, path, mode, MPI_INFO_NULL, &drawn_file) == MPI_SUCCESS, "no file");
    MPI_File_set_errhandler(drawn_file, MPI_ERRORS_ARE_FATAL);

    make_datatype(size);
    int interleaves = is(drawn.datatype, "column") || is(drawn.datatype, "face");
    MPI_File_set_view(drawn_file, rank * (interleaves ? pieces->bytes : slot_bytes), MPI_BYTE, type, "native", MPI_INFO_NULL);
    MPI_Type_size(type, &bytes);
    piece_count = 0;
    add_piece(0, slot_bytes = (long)bytes * type_count);
    make_buffers(1);
    write_file(1);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void close_files(void) { MPI_File_close(&drawn_file); }

static const struct operation files[] = {
    {"write", write_once}, {"write_all", write_once}, {"read", read_once}, {"read_all", read_once}, {NULL, NULL}};
