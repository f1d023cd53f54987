//! An accepted target or port is safe in a URL, means what was written, and survives being printed.
#![no_main]

use kubeporter::cli::port_forward::PortPair;
use kubeporter::sidecar::Forward;
use kubeporter::tunnel::{Port, PortRange, Target};

fn assert_plain_segment(name: &str, longest: usize) {
    assert!(name.len() <= longest && name.starts_with(char::is_alphanumeric), "{name:?}");
    assert!(name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.')), "{name:?}");
}

/// A message reaches logs and terminals, so it must not pass on a caller's line break or escape code.
fn assert_printable(message: &str) {
    assert!(!message.contains(char::is_control), "{message:?}");
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    match text.parse::<Target>() {
        Ok(target) => {
            let printed = target.to_string();
            let (_, name) = printed.split_once('/').unwrap();
            assert_plain_segment(name, 253);
            assert_eq!(text.rsplit('/').next(), Some(name));
            assert_eq!(printed.parse(), Ok(target));
        }
        Err(message) => assert_printable(&message),
    }
    match text.parse::<Port>() {
        Ok(port) => {
            match &port {
                Port::Number(number) => assert!(*number > 0 && text.parse() == Ok(u64::from(*number))),
                Port::Name(name) => {
                    assert_plain_segment(name, 63);
                    assert!(name == text && text.parse::<i128>().is_err());
                }
            }
            assert_eq!(port.to_string().parse(), Ok(port));
        }
        Err(message) => assert_printable(&message),
    }
    match text.parse::<PortPair>() {
        Ok(_) => {
            let (local, remote) = text.rsplit_once(':').unwrap_or(("", text));
            assert!(remote.parse::<Port>().is_ok() && (local.is_empty() || local.parse::<u16>().is_ok()));
        }
        Err(message) => assert_printable(&message),
    }
    if text.parse::<PortRange>().is_ok() {
        let ends: Vec<u16> = text.split('-').map(|end| end.trim().parse().unwrap()).collect();
        assert!(ends.len() <= 2 && ends.is_sorted());
    }
    match text.parse::<Forward>() {
        Ok(_) => {
            let listen = text.split(',').find_map(|field| field.trim().strip_prefix("listen=")).unwrap();
            assert!(!listen.contains(['/', '\0']) && listen != "api.sock", "{listen:?}");
        }
        Err(message) => assert_printable(&message),
    }
});
