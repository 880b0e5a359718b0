//! See [`crate::fuzz`].

use std::path::Component;

use super::tar_reader::{Kind, Reader};

/// A member that is accepted names nothing outside the image, and its pieces lie inside it, in order.
pub(crate) fn layer(bytes: &[u8]) {
    // A fuzzer seldom finds a checksum, so each block that has none is given its own.
    let mut bytes = bytes.to_vec();
    for block in bytes.as_chunks_mut::<512>().0 {
        if block[0] != 0 && block[148..156].iter().all(|byte| *byte == 0) {
            let mut header = tar::Header::from_byte_slice(block).clone();
            header.set_cksum();
            *block = *header.as_bytes();
        }
    }
    let mut reader = Reader::new(&bytes[..]);
    let mut buffer = [0; 100];
    while let Ok(Some(member)) = reader.next() {
        let mut paths = vec![&member.path];
        if let Kind::HardLink(target) = &member.kind {
            paths.push(target);
        }
        let mut parts = paths.iter().flat_map(|path| path.components());
        assert!(parts.all(|part| matches!(part, Component::Normal(_))));
        assert!((0..1_000_000_000).contains(&member.attributes.modified.tv_nsec));
        let mut end = 0;
        while let Ok(Some((offset, data))) = reader.read_data(&mut buffer) {
            assert!(offset >= end);
            end = offset + data.len() as u64;
            assert!(end <= member.size);
        }
    }
}
