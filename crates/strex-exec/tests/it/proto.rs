//! `TensorProto` bytes: those that TensorFlow wrote, and bad ones.

use strex::ErrorKind;
use strex::sim::Call;
use strex_exec::TensorProto;

use crate::support::*;

const FIXTURES: &str = include_str!("../tensor-protos.txt");

fn unhex(text: &str) -> Vec<u8> {
    let digits = text.replace([' ', '='], "");
    (0..digits.len())
        .step_by(2)
        .map(|i| u8::from_str_radix(&digits[i..i + 2], 16).unwrap())
        .collect()
}

/// The fields of each line; `tensor_protos.py` has the format.
fn rows(text: &str) -> impl Iterator<Item = [&str; 5]> {
    text.lines().skip(1).map(|line| line.split(' ').collect::<Vec<_>>().try_into().unwrap())
}

/// The bytes that it loads as, which are the same on the device and on the host.
fn load(rig: &Rig, proto: &TensorProto) -> Vec<u8> {
    let stream = rig.device.stream();
    let (device, host) = (proto.to_device(&stream).unwrap(), proto.to_host().unwrap());
    assert_eq!((device.shape(), device.dtype()), (proto.shape(), proto.dtype()));
    let bytes = stream.download(device.buffer().unwrap()).unwrap();
    assert_eq!(bytes, host.host_bytes().unwrap());
    bytes
}

/// TensorFlow's name for a type, as `DataType` spells it but for letter case.
fn spelling(name: &str) -> String {
    let name = match &name[3..] {
        "FLOAT" => "F32",
        "DOUBLE" => "F64",
        "HALF" => "F16",
        other => other,
    };
    name.replace("UINT", "U").replace("INT", "I").replace("FLOAT", "F").replace('_', "")
}

fn check_against(text: &str) -> usize {
    let rig = rig();
    for [name, encoding, shape, message, values] in rows(text) {
        let parsed = TensorProto::parse(&unhex(message));
        if values == "unsupported" {
            assert_eq!(parsed.clone().unwrap_err().kind(), ErrorKind::Unsupported);
            assert_fails(parsed, name);
            continue;
        }
        let proto = parsed.unwrap_or_else(|error| panic!("{name} {encoding}: {error}"));
        assert_eq!(format!("{:?}", proto.dtype()).to_uppercase(), spelling(name));
        assert_eq!(format!("{:?}", proto.shape()).replace(' ', ""), shape);
        assert!(load(&rig, &proto) == unhex(values), "{name} {encoding}");
    }
    rig.finish();
    rows(text).count()
}

#[test]
fn the_fixtures_load_as_tensorflow_read_them() {
    assert!(check_against(FIXTURES) >= 33);
}

#[test]
#[ignore = "needs TensorFlow: run ci/tensor-proto.sh"]
fn every_type_and_encoding_loads_as_tensorflow_reads_it() {
    let path = std::env::var("STREX_TENSOR_PROTOS").unwrap();
    let count = check_against(&std::fs::read_to_string(path).unwrap());
    println!("{count} tensors agree with TensorFlow");
    assert!(count >= 300);
}

#[test]
fn a_malformed_tensor_is_an_error_that_names_the_cause() {
    let deep = format!("0801 12fe03 {}", "1200".repeat(255));
    let nested = "9b06".repeat(100_000);
    for (message, text) in [
        ("", "it has no type"),
        ("0865", "number 101, is unknown"),
        ("0801 1204 1202 08", "cut short or malformed"),
        ("0801 22ffffffff07 00", "cut short or malformed"),
        (&nested, "cut short or malformed"),
        ("0801 1202 1801", "its rank is unknown"),
        (&deep, "its rank is 255"),
        ("0801 120d 120b 08ffffffffffffffffff01", "a side of -1"),
        ("0801 1209 1207 08808080808020 2a040000803f", "4398046511104 bytes, but the limit is"),
        ("0801 1212 120708808080808020 120708808080808020", "more elements than any memory"),
        ("0801 1204 12020802 2204 0000803f", "F32[2] takes 8 bytes, but its values take 4"),
        ("0803 3a02 0102", "I32[] takes 4 bytes, but its values take 8"),
        ("0801 3a01 01", "lists values of another type"),
        ("0804 3a02 8002", "its value 256 does not fit U8"),
        ("0808 4a04 0000803f", "no imaginary part"),
        ("080a 2201 02", "neither 0 nor 1"),
    ] {
        assert_fails(TensorProto::parse(&unhex(message)), text);
    }
}

#[test]
fn a_compact_tensor_is_expanded_on_the_device() {
    // 16 MiB of one `int32`.
    let (rig, message) = (rig(), unhex("0803 1207 1205 0880808002 3a01 07"));
    assert_fails(TensorProto::parse_with_limit(&message, (16 << 20) - 1), "the limit is");
    let proto = TensorProto::parse_with_limit(&message, 16 << 20).unwrap();
    let tensor = proto.to_device(&rig.device.stream()).unwrap();
    assert_eq!(rig.sim.count(Call::Copy), 1);
    assert!((1..=BYTES).contains(&rig.device.pinned_stats().peak_in_use_bytes));
    let end = tensor.view::<i32>().unwrap().view((4 << 20) - 2..).unwrap();
    assert_eq!(rig.device.stream().download(end).unwrap(), [7, 7]);
}

#[test]
fn a_tensor_that_no_memory_holds_is_an_error_even_without_a_limit() {
    let message = unhex("0801 120c 120a 08808080808080808010 2a040000803f");
    let proto = TensorProto::parse_with_limit(&message, u64::MAX).unwrap();
    assert_eq!(proto.to_host().unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(proto.to_device(&rig().device.stream()).unwrap_err().kind(), ErrorKind::OutOfMemory);
}

#[test]
fn mutated_messages_load_or_fail_cleanly() {
    let (rig, mut rng) = (rig(), fastrand::Rng::with_seed(1));
    let seeds: Vec<_> = rows(FIXTURES).map(|row| unhex(row[3])).collect();
    let mut loaded = 0;
    for _ in 0..30_000 {
        let mut message = seeds[rng.usize(..seeds.len())].clone();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..=message.len());
            match (rng.u32(..5), at < message.len()) {
                (0, _) => message.truncate(at),
                (1, true) => message[at] ^= 1 << rng.u32(..8),
                (2, true) => _ = message.remove(at),
                (3, _) => message.extend(&seeds[rng.usize(..seeds.len())]),
                _ => message.insert(at, rng.u8(..)),
            }
        }
        match TensorProto::parse_with_limit(&message, 1 << 16) {
            Ok(proto) => {
                let elements = proto.shape().iter().fold(1usize, |n, &side| n.saturating_mul(side));
                assert_eq!(load(&rig, &proto).len(), elements * proto.dtype().size());
                loaded += 1;
            }
            Err(error) => assert!(error.to_string().starts_with("reading a TensorProto: ")),
        }
    }
    assert!((1_000..29_000).contains(&loaded), "{loaded}");
    rig.finish();
}
