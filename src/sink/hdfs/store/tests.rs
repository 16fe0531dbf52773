#![allow(clippy::unwrap_used)]

use std::io::Read;

use super::bzip2::{Joiner, STREAM_INPUT};
use crate::codec::Codec;

fn streams(inputs: &[Vec<u8>]) -> Vec<u8> {
    let mut file = Vec::new();
    for input in inputs {
        Codec::Bzip2.compress(input, &mut file).unwrap();
    }
    file
}

fn joined(file: &[u8], step: usize) -> Vec<u8> {
    let (mut joiner, last) = (Joiner::default(), (file.len() - 1) / step);
    file.chunks(step).enumerate().flat_map(|(at, piece)| joiner.feed(piece, at == last)).collect()
}

/// The content of the first stream, and what follows it.
fn first_stream(mut file: &[u8]) -> (Vec<u8>, &[u8]) {
    let mut plain = Vec::new();
    ::bzip2::bufread::BzDecoder::new(&mut file).read_to_end(&mut plain).unwrap();
    (plain, file)
}

#[test]
fn any_streams_in_any_pieces_become_one_and_stay_so() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..40 {
        let count = random.usize(1..12);
        let mut input = |_| Vec::from_iter((0..random.usize(1..300)).map(|_| random.u8(..20)));
        let inputs = Vec::from_iter((0..count).map(&mut input));
        let file = joined(&streams(&inputs), random.usize(1..500));
        assert_eq!(first_stream(&file), (inputs.concat(), &[][..]));
        assert_eq!(joined(&file, 100), file);
    }
}

#[test]
fn the_largest_input_that_grows_most_is_still_one_block() {
    // bzip2 first turns each run of four bytes into five.
    let runs = (0..STREAM_INPUT / 4).flat_map(|run| [(run % 251) as u8; 4]).collect();
    let inputs = [runs, b"last".to_vec()];
    assert!(first_stream(&joined(&streams(&inputs), 1 << 20)).0 == inputs.concat());
}

#[test]
fn a_first_line_and_a_damaged_end_stay() {
    let whole = streams(&[b"one".to_vec(), b"two".to_vec()]);
    let file = joined(&[b"line\n", &whole[..], &whole[..30]].concat(), 7);
    let file = file.strip_prefix(b"line\n").unwrap();
    assert_eq!(first_stream(file), (b"onetwo".to_vec(), &whole[..30]));
}
