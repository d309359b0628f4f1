# Turns the counts of ping_pong.c into Markdown. Each input file is CONTENDER/RANK.
#
#   -v profile=N   also lists each contender's N costliest functions, for each size

# Reads the functions of a library, in the order of their addresses. A stripped library has only its exported ones.
function read_symbols(library, option,    command, line, field, n) {
    command = "nm " option " --defined-only --numeric-sort --radix=d --demangle '" library "' 2>/dev/null"
    while ((command | getline line) > 0) {
        split(line, field, " ")
        if (field[2] !~ /^[tTwW]$/) continue
        starts[library, ++n] = field[1] + 0
        sub(/^[^ ]+ [^ ]+ /, "", line)
        sub(/@.*/, "", line)
        names[library, n] = option ? "at or after " line : line
    }
    close(command)
    symbols[library] = n + 0
    if (!n && !option) read_symbols(library, "--dynamic")
}

# The index of the function that holds `offset`, or 0.
function find(library, offset,    low, high, middle) {
    if (!(library in symbols)) read_symbols(library, "")
    for (high = symbols[library]; low < high;) {
        middle = int((low + high + 1) / 2)
        if (starts[library, middle] <= offset) low = middle; else high = middle - 1
    }
    return low + 0
}

function words(name) {
    gsub(/_/, " ", name)
    return name
}

function print_profile(row,    key, part, best, shown) {
    printf "\n%s, %s:\n\n| Instructions | Function |\n| ---: | --- |\n", words(contender_of[row]), words(size_of[row])
    for (shown = 0; shown < profile; shown++) {
        best = ""
        for (key in costs) {
            split(key, part, SUBSEP)
            if (part[1] == row && (best == "" || costs[key] > costs[best])) best = key
        }
        if (best == "") break
        split(best, part, SUBSEP)
        printf "| %.0f | `%s` |\n", costs[best] / messages[row], part[2]
        delete costs[best]
    }
}

{
    depth = split(FILENAME, path, "/")
    row = $1 " " path[depth - 1]
}

$2 == "messages" {
    if (!(row in messages)) rows_of[$1, ++row_count[$1]] = row
    if (!($1 in is_listed)) sizes[++size_count] = $1
    is_listed[$1]
    messages[row] = $3; bytes[row] = $4; size_of[row] = $1; contender_of[row] = path[depth - 1]
}

$2 == "copied" { copied[row] += $3 }

$2 == "ran" {
    library = $0
    sub(/^[^ ]+ [^ ]+ [^ ]+ [^ ]+ /, "", library)
    at = find(library, $4 + 0)
    file = library
    sub(/.*\//, "", file)
    name = at ? names[library, at] : file
    instructions[row] += $3
    costs[row, name] += $3
    if (file ~ /^(libweft|libmpi|libopen-pal|mca_)/) in_mpi[row] += $3
    # A function's first instruction runs once in each call.
    if (at && starts[library, at] == $4) {
        if (name ~ /^(ucp_mem_map|rxm_mr_regv|rxm_mr_regattr)$/) asked[row] += $3
        if (name ~ /^ibv_cmd_reg_mr(_ex)?$/) registered[row] += $3
    }
}

END {
    print "| Message | MPI | Instructions | Of those, in the MPI | Copies | Registrations asked of the library | Registrations on the device |"
    print "| --- | --- | ---: | ---: | ---: | ---: | ---: |"
    for (i = 1; i <= size_count; i++)
        for (j = 1; j <= row_count[sizes[i]]; j++) {
            row = rows_of[sizes[i], j]
            n = messages[row]
            printf "| %s | %s | %.0f | %.0f | %.2f | %.2f | %.2f |\n", words(sizes[i]), words(contender_of[row]),
                instructions[row] / n, in_mpi[row] / n, copied[row] / n / bytes[row], asked[row] / n, registered[row] / n
        }
    for (i = 1; profile && i <= size_count; i++)
        for (j = 1; j <= row_count[sizes[i]]; j++) print_profile(rows_of[sizes[i], j])
}
