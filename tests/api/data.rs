//! Structs, layouts and serde values, from Rust.

use serde::{Deserialize, Serialize};
use weft::{Class, Element, Layout, external32, with_ranks};

#[derive(Clone, Copy, Debug, PartialEq, Element)]
struct Particle {
    charge: i8,
    position: Vector<f64>,
    id: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Element)]
struct Vector<T>([T; 2]);

fn particle(id: usize) -> Particle {
    Particle { charge: -1, position: Vector([id as f64, 0.5]), id: id as u16 }
}

#[test]
fn structs_travel_without_their_padding_and_only_as_themselves() {
    with_ranks(2, |world| {
        for len in [1, 50_000] {
            let particles: Vec<_> = (0..len).map(particle).collect();
            if world.rank() == 0 {
                world.send(1, &particles)?;
                continue;
            }
            assert_eq!(world.probe(0)?.count::<u8>(), 19 * len);
            assert_eq!(world.recv::<Vec<Vector<f64>>>(0).unwrap_err().class(), Class::Type);
            assert!(world.recv::<Vec<Particle>>(0)? == particles);
        }
        world.send(world.rank(), &Vector([1_u32, 2]))?;
        assert_eq!(world.recv::<Vector<i32>>(world.rank()).unwrap_err().class(), Class::Type);
        assert_eq!(world.recv::<Vector<u32>>(world.rank())?, Vector([1, 2]));
        Ok(())
    })
    .unwrap();
}

#[test]
fn external32_of_a_struct_is_its_fields_in_order_big_endian() {
    let bytes = b"\xff\x40\0\0\0\0\0\0\0\x3f\xe0\0\0\0\0\0\0\0\x02";
    assert_eq!(external32::pack(&particle(2)).unwrap(), bytes);
    assert_eq!(external32::unpack::<Particle>(bytes).unwrap(), [particle(2)]);
    assert_eq!(external32::unpack::<Particle>(&bytes[1..]).unwrap_err().class(), Class::Truncate);
}

#[test]
fn a_column_arrives_as_a_box_and_nothing_else_changes() {
    const ROWS: usize = 40_000;
    with_ranks(2, |world| {
        let mut matrix: Vec<_> = (0..3 * ROWS).map(|at| at * (1 - world.rank())).collect();
        if world.rank() == 0 {
            return world.send(1, &Layout::strided(ROWS, 1, 3)?.of(&matrix[2..])?);
        }
        let corner = Layout::subarray(&[(ROWS, 0..ROWS / 2), (3, 1..3)])?;
        let mut view = corner.of_mut(&mut matrix)?;
        assert_eq!(
            world.scope(|scope| scope.irecv_into(0, &mut view)?.wait())?.count::<usize>(),
            ROWS
        );
        let row = |row| if row < ROWS / 2 { [0, 6 * row + 2, 6 * row + 5] } else { [0; 3] };
        assert!(matrix.into_iter().eq((0..ROWS).flat_map(row)));
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_layout_never_reaches_past_its_slice() {
    let ends = Layout::<Particle>::ranges([4..5, 0..1]).unwrap();
    assert!(ends.of(&[particle(0); 5]).is_ok());
    assert_eq!(ends.of(&[particle(0); 4]).unwrap_err().class(), Class::Buffer);
    assert_eq!(Layout::<u64>::strided(2, 1, usize::MAX).unwrap_err().class(), Class::Count);
    assert_eq!(Layout::<u8>::subarray(&[(4, 2..5)]).unwrap_err().class(), Class::Arg);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Note {
    Text(String),
    Record {
        #[serde(skip_serializing_if = "Option::is_none")]
        author: Option<String>,
        #[serde(flatten)]
        rest: serde_json::Value,
    },
}

#[test]
fn any_serde_value_is_sent_broadcast_and_gathered() {
    with_ranks(3, |world| {
        let note = |rank| match rank {
            0 => Note::Text("é".repeat(100_000)),
            _ => Note::Record {
                author: None,
                rest: serde_json::json!({ "rank": rank, "list": [1.5, null] }),
            },
        };
        world.send_value(weft::Buffered(world.next_rank()), &note(world.rank()))?;
        assert!(world.recv_value::<Note>(world.prev_rank())? == note(world.prev_rank()));
        let mut value = note(world.rank());
        assert!(world.all_gather_values(&value)? == [0, 1, 2].map(note));
        world.broadcast_value(1, &mut value)?;
        assert_eq!(value, note(1));
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_value_of_another_type_is_an_error_and_stays_in_its_place() {
    with_ranks(2, |world| {
        let texts = ["short".into(), "long".repeat(100_000), "last".into()];
        if world.rank() == 0 {
            return texts.iter().try_for_each(|text| world.send_value(1, text));
        }
        for text in texts {
            assert_eq!(world.recv::<Vec<u8>>(0).unwrap_err().class(), Class::Type);
            let error = world.recv_value::<u32>(0).unwrap_err();
            assert!(error.class() == Class::Type && error.to_string().contains("no u32"));
            assert!(world.recv_value::<String>(0)? == text);
        }
        Ok(())
    })
    .unwrap();
}
