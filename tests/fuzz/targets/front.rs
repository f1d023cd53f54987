//! Whatever the front takes for a `port-forward`, kubectl's flag rules read in the same way.
#![no_main]

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use kubeporter::cli::front;
use kubeporter::tunnel::Target;

/// An input byte from 128 up stands for one of these, so that few bytes make a whole command line.
#[rustfmt::skip]
const WORDS: [&str; 20] = [
    "port-forward ", "--context", "--namespace", "-n", "--kubeconfig", "--address", "--pod-running-timeout",
    "--as", "--dir", "--help", "-- ", "- ", "=", " ", "pod/a ", "svc/b ", "22 ", ":80 ", "1s ", "::1 ",
];
const FLAGS: [&str; 5] = ["context", "namespace", "kubeconfig", "address", "pod-running-timeout"];

/// The last value of each flag, and the other words, by the rules of Go's pflag. `None` for any other flag.
fn as_kubectl_reads(line: &str) -> Option<(HashMap<&str, &str>, Vec<&str>)> {
    let (mut words, mut flags, mut others) = (line.split(' '), HashMap::new(), Vec::new());
    while let Some(word) = words.next() {
        if word == "--" {
            others.extend(&mut words);
        } else if let Some(long) = word.strip_prefix("--") {
            let (name, value) = long.split_once('=').or_else(|| Some((long, words.next()?)))?;
            flags.insert(FLAGS.into_iter().find(|known| *known == name)?, value);
        } else if word.len() > 1 && word.starts_with('-') {
            let value = match word.strip_prefix("-n")? {
                "" => words.next()?,
                joined => joined.strip_prefix('=').filter(|value| !value.is_empty()).unwrap_or(joined),
            };
            flags.insert("namespace", value);
        } else {
            others.push(word);
        }
    }
    Some((flags, others))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let expand = |byte: &u8| match byte.checked_sub(128).and_then(|index| WORDS.get(usize::from(index))) {
        Some(word) => word.as_bytes().to_vec(),
        None => vec![*byte],
    };
    let line: Vec<u8> = input.iter().take(40).flat_map(expand).collect();
    let line = line.trim_ascii_end();
    let words = line.split(|byte| *byte == b' ').map(|word| OsString::from_vec(word.to_vec()));
    let arguments: Vec<_> = std::iter::once("kubectl".into()).chain(words).collect();
    let (Some(forward), Ok(line)) = (front::parse(&arguments), str::from_utf8(line)) else { return };

    // Its fields are private, so they are read from its `Debug` form.
    let understood = format!("{forward:?}");
    let (flags, others) = as_kubectl_reads(line).unwrap_or_else(|| panic!("{line:?} has an unknown flag"));
    assert!(others.len() >= 3 && others[0] == "port-forward", "{line:?}");
    let target: Target = others[1].parse().unwrap();
    assert!(understood.contains(&format!("target: {target:?}")), "{line:?} became {understood}");
    for name in ["context", "namespace", "kubeconfig"] {
        let field = format!("{name}: {:?}", flags.get(name));
        assert!(understood.contains(&field), "{line:?} became {understood}");
    }
});
