# `make help` lists the targets. Cargo does the building.

PREFIX ?= $(HOME)/.local
REPEATS ?= 2
SEED_FACTOR ?= 20
MPI4PY_RANKS = 2
TARGET = $(or $(CARGO_TARGET_DIR),target)
WEFT = "$(TARGET)/release/weft"
DEMO_SIZES = 8,128,1K,8K,64K,512K,4M

.PHONY: build demo deps install test test-quick test-long test-new-networks test-programs test-gpu test-mpich-suite test-mpich-suite-long test-flang test-sanitized test-arm test-scale test-one-nic test-four-nics test-many-hosts race race-programs counts datatype-loops shared-lines rdma-counts lint help
.NOTPARALLEL:

build: ## Build the command and the libraries, optimized
	cargo build --release --workspace

demo: deps ## Build, run a job of 4 ranks, and measure latency and bandwidth
	cargo build --release --package weft-cli --package weft-mpi --bin weft --example ring
	$(WEFT) run -n 4 "$(TARGET)/release/examples/ring"
	$(WEFT) bench latency --sizes $(DEMO_SIZES)
	$(WEFT) bench bandwidth --sizes $(DEMO_SIZES)

deps: ## Install the system packages that the build needs
	@scripts/deps build

# The path travels in the environment, so no character in it needs quoting. Some shells leave `~` to us.
install: export INSTALL_PREFIX = $(patsubst ~/%,$(HOME)/%,$(PREFIX))
install: ## Install under PREFIX, by default ~/.local
	scripts/install "$$INSTALL_PREFIX"

test: ## Run all tests, first installing the system packages that they need
	@scripts/deps build test
	cargo test --workspace --no-fail-fast

test-quick: ## Run the tests for daily work: no installed jobs, guests, race or doc examples
	@scripts/deps build test
	cargo test --workspace --exclude weft-cluster-tests --exclude weft-benches \
		--exclude weft-exercises --tests

test-new-networks: ## Run the tests of UCX and libfabric on conda-forge's current versions
	@scripts/deps build test
	libraries=$$(scripts/peers --networks) && \
		LD_LIBRARY_PATH=$$libraries cargo test --workspace --test conformance --test ucx && \
		NETWORK_LIBRARIES=$$libraries cargo test --workspace --no-fail-fast \
			--test c --test networks --test hosts --test softroce --test cluster

test-programs: ## Run other people's programs on weft, and compare its ABIs with the peers' headers
	@scripts/deps build test programs
	peers=$$(scripts/peers --programs) && \
		PEERS=$$peers MPI4PY_RANKS="$(MPI4PY_RANKS)" cargo test --workspace --test programs -- --skip mpich_suite

test-gpu: ## Run the tests of GPU buffers on a stand-in for the driver; GPU=real uses this host's, and then benchmarks it
	@scripts/deps build test programs
	scripts/test-gpu $(GPU)

# An incremental build inlines too little for the programs that reduce tens of gigabytes.
test-mpich-suite: export CARGO_INCREMENTAL = 0
test-mpich-suite: ## Run MPICH's C and Fortran test suites; SUITE_ONLY="coll/ io/" picks folders, SUITE_TRANSPORT=ucx a transport
	@scripts/deps build test programs
	peers=$$(scripts/peers --programs) && \
		PEERS=$$peers cargo test --workspace --test programs -- --nocapture mpich_suite

test-mpich-suite-long: ## The same over UCX and over libfabric, and then its lists of generated datatypes
	$(MAKE) test-mpich-suite SUITE_TRANSPORT=ucx
	$(MAKE) test-mpich-suite SUITE_TRANSPORT=ofi
	$(MAKE) test-mpich-suite SUITE_LIST=testlist.dtp

test-flang: ## Run the tests of Fortran with modules and programs that flang has built
	@scripts/deps build test flang
	FC=flang-new-19 cargo test --workspace --test fortran

# A stable compiler has the sanitizer, behind RUSTC_BOOTSTRAP. Naming the host as the target keeps it out of build
# scripts. Some tests leak on purpose. The sanitizer cannot see the kernel's copies, so a second run has none.
SANITIZED = RUSTC_BOOTSTRAP=1 RUSTFLAGS=-Zsanitizer=address ASAN_OPTIONS=detect_leaks=0 CARGO_PROFILE_DEV_OPT_LEVEL=0 \
	cargo test --target "$$(rustc --print host-tuple)" --target-dir "$(TARGET)/sanitized" --no-default-features

test-sanitized: ## Run the tests of the Rust API under AddressSanitizer
	@scripts/deps build
	$(SANITIZED) --test sanitizer --test api --test unwinding
	WEFT_CROSS_MEMORY=off $(SANITIZED) --test api

test-scale: ## Simulate jobs of up to 131,072 ranks, which takes about 10 GB of memory
	@scripts/deps build
	cargo test --workspace --test scale-long -- --nocapture

# Each collective takes about 10 GB of memory, so they take turns. The tests' usual build is too slow for them.
NIC_BOUND = CARGO_PROFILE_DEV_OPT_LEVEL=2 CARGO_PROFILE_DEV_DEBUG_ASSERTIONS=false \
	cargo test --workspace --target-dir "$(TARGET)/optimized" --test simulated-long -- --nocapture --test-threads=1

test-one-nic: ## Simulate a long broadcast and allreduce on 1,024 hosts of 128 ranks, against the bound of one NIC
	@scripts/deps build
	$(NIC_BOUND) one_nic

test-four-nics: ## The same with four NICs on each host
	@scripts/deps build
	$(NIC_BOUND) four_nics

# Each test has thousands of processes and threads, so they take turns.
test-many-hosts: ## Start commands on 2,000 hosts and MPI jobs on 200, through a mock of ssh, and count descriptors and bytes
	@scripts/deps build test
	cargo test --workspace --test many_hosts -- --nocapture --test-threads=1
	cargo test --workspace --test trees -- --ignored --nocapture --test-threads=1

test-arm: ## Build for 64-bit Arm, and run the conformance and C tests under QEMU
	@scripts/deps build test arm
	scripts/test-arm

test-long: MPI4PY_RANKS = 1 2 3
test-long: test-new-networks test-programs test-gpu test-mpich-suite-long test-flang test-sanitized test-scale test-one-nic test-four-nics test-many-hosts test-arm ## Those stages, all tests with SEED_FACTOR times the seeds and kills, and REPEATS plain runs
	SIM_SEED_FACTOR=$(SEED_FACTOR) cargo test --workspace --no-fail-fast
	for _ in $$(seq $(REPEATS)); do cargo test --workspace --tests || exit; done

race: ## Race weft against other MPI libraries; ARGS=--help lists the options
	@scripts/peers
	@scripts/install "$(TARGET)/race" >&2
	@cargo run --quiet --package weft-benches --bin race -- --weft "$(TARGET)/race" $(ARGS)

race-programs: ## Race other people's benchmarks and applications on weft and on the peers of their ABIs
	@scripts/peers --programs >/dev/null
	@$(MAKE) --no-print-directory race ARGS='--courses programs,applications $(ARGS)'

counts: ## Count the instructions of the commonest calls
	@scripts/deps build test
	@scripts/install "$(TARGET)/race" >&2
	@scripts/counts "$(TARGET)/race"

datatype-loops: ## Time the packing of derived datatypes beside hand-written loops
	@scripts/install "$(TARGET)/race" >&2
	@"$(TARGET)/race/bin/mpicc" -O3 -o "$(TARGET)/race/datatype-loops" benches/datatype-loops.c
	@"$(TARGET)/race/datatype-loops"

shared-lines: ## Count the cache lines that threads on separate communicators share
	@scripts/deps build test
	@scripts/install "$(TARGET)/race" >&2
	@scripts/shared-lines "$(TARGET)/race"

rdma-counts: ## Count instructions, copies and registrations on soft-RoCE, beside Open MPI and MPICH
	@scripts/deps build test
	@scripts/peers
	@scripts/install "$(TARGET)/race" >&2
	@scripts/rdma-counts "$(TARGET)/race"

lint: ## Check Rust, shell, Python, C and Fortran; needs micromamba
	@scripts/deps build lint
	@scripts/lint

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-22s %s\n", $$1, $$2 }' Makefile
