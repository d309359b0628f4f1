use super::*;

const STORED: &str = include_str!("version-1.txt");

fn parse(text: &str) -> Result<Tuning, String> {
    Tuning::parse(&TextFile::new("it".into(), text))
}

#[test]
fn a_stored_table_of_version_1_keeps_its_meaning() {
    let rule = |name, bytes, algorithm| {
        let operation = Operation::named(name).unwrap();
        let algorithm = OPERATIONS[operation].algorithm_named(algorithm).unwrap();
        TunedRule { operation, bytes, algorithm }
    };
    let shapes = |hosts, ranks_per_host, placement| Shapes { hosts, ranks_per_host, placement };
    let (any, open) = (Bounds::ANY, usize::MAX);
    let expected = Tuning(vec![
        (
            shapes(Bounds(3, 5), Bounds(96, 160), Some(Placement::Hosts)),
            vec![
                rule("barrier", any, "dissemination"),
                rule("allreduce", Bounds(0, 2048), "recursive_doubling"),
                rule("allreduce", Bounds(1_572_864, open), "reduce_scatter_allgather"),
            ],
        ),
        (
            shapes(Bounds(1, 1), Bounds(12, open), Some(Placement::Oversubscribed)),
            vec![rule("bcast", Bounds(100, 4_194_304), "scatter_allgather")],
        ),
        (shapes(any, Bounds(1, 1), Some(Placement::Flat)), vec![]),
        (shapes(any, any, Some(Placement::HostParts)), vec![]),
        (shapes(any, any, None), vec![rule("scan", Bounds(8, 8), "pipeline")]),
    ]);
    assert_eq!(parse(STORED).unwrap(), expected);
    assert_eq!(parse(&expected.to_string()).unwrap(), expected);
}

#[test]
fn a_table_may_be_typed_in_other_ways_and_joined_to_another() {
    for text in [
        STORED.replace('\n', "\r\n"),
        STORED.replace(' ', "\t"),
        STORED.replace(' ', "\u{a0}"),
        STORED.to_uppercase(),
        STORED
            .replace('=', " = ")
            .replace("..", " .. ")
            .replace("iB", " iB")
            .replace("K i", " Ki")
            .replace("M i", " Mi"),
        STORED.replace("iB", "").replace("0..2K", "..2048").replace("1536K", "1.5M"),
        STORED.replace('_', "-").replace("5 ranks", "5, ranks"),
        STORED.replace("shape hosts=1", "\u{feff}version 1\nshape hosts=1"),
    ] {
        assert_eq!(parse(&text), parse(STORED), "{text}");
    }
}

#[test]
fn a_mistake_has_its_line_and_a_remedy() {
    for (line, words) in [
        ("version 2", "reads version 1, not \"2\": run `weft tune`"),
        ("alreduce linear", "\"alreduce\" is no collective: use barrier, "),
        ("bcast 0..8 rnig", "\"rnig\" is no bcast algorithm: use "),
        ("bcast 0..8", "\"0..8\" is no bcast algorithm"),
        ("bcast 8-64 binomial", "\"8-64\" is not a range: use sizes"),
        ("bcast 8 64 binomial", "\"8 64\" is not a range"),
        ("bcast 1...5K binomial", "is not a range"),
        ("bcast 1,024..2K binomial", "is not a range"),
        ("bcast 1M..8 binomial", "runs backward"),
        ("shape nodes=2", "\"nodes\" is no part of a shape: use hosts, "),
        ("shape hosts 2", "has no value"),
        ("shape hosts=2 flat", "\"2 flat\" is not a range: use counts"),
        ("shape hosts=ranks_per_host=2", "\"\" is not a range"),
        ("shape hosts=2 hosts=3", "given twice"),
        ("shape placement=numa", "\"numa\" is no placement: use flat, "),
        ("b\0c\0", "not text in UTF-8"),
    ] {
        let error = parse(&format!("version 1\n\nshape\n{line}")).unwrap_err();
        assert!(
            error.starts_with("it has a mistake on line 4: ") && error.contains(words),
            "{error}"
        );
    }
    assert!(parse("shape").unwrap_err().contains("line 1: a table starts with `version 1`"));
    assert!(parse("version 1\nscan pipeline").unwrap_err().contains("line 2: put a line such as"));
    assert!(parse("# nothing\n").unwrap_err().contains("is empty"));
}
