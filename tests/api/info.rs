//! Hints for files, windows and spawned programs.

use weft::{Class, File, Info, Layout, Program, with_ranks};

#[test]
fn file_follows_the_hints_that_it_can_and_holds_the_same_bytes() {
    let directory = tempfile::tempdir().unwrap();
    let path = &directory.path().join("interleaved");
    with_ranks(3, |world| {
        let file = File::create(&world, path)?;
        let hints = Info::new().with("cb_nodes", 99).with("cb_buffer_size", " 16 ");
        file.set_info(&hints.with("collective_buffering", "perhaps").with("unknown", 1));
        let used = file.info();
        let keys = ["cb_nodes", "cb_buffer_size", "collective_buffering", "unknown", "filename"];
        assert_eq!(
            keys.map(|key| used.get(key)),
            [Some("3"), Some("16"), Some("true"), None, path.to_str()]
        );

        let mine = Vec::from_iter((world.rank() as u8..90).step_by(3));
        file.view(world.rank() as u64, &Layout::strided(30, 1, 3)?)?.write_at_all(0, &mine)?;
        file.close()
    })
    .unwrap();
    assert_eq!(std::fs::read(path).unwrap(), Vec::from_iter(0..90));
}

#[test]
fn window_keeps_the_standard_hints_and_no_others() {
    with_ranks(1, |world| {
        let window = world.window::<u8>(1)?;
        window.set_info(&Info::new().with("accumulate_ordering", "none").with("unknown", 1));
        let used = window.info();
        let values = ["accumulate_ordering", "no_locks", "unknown"].map(|key| used.get(key));
        assert_eq!(values, [Some("none"), Some("false"), None]);
        Ok(())
    })
    .unwrap();
}

#[test]
fn spawn_fails_on_every_rank_if_its_hostfile_cannot_be_read() {
    with_ranks(2, |world| {
        let program = Program::new("true").info(&Info::new().with("hostfile", "/no/such/hosts"));
        let error = world.spawn(&program).unwrap_err();
        assert!(
            error.class() == Class::Spawn && error.to_string().contains("/no/such/hosts"),
            "{error}"
        );
        Ok(())
    })
    .unwrap();
}
