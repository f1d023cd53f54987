//! Files that are too large, too deep or too many.

use std::fs;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::common::{assert_says, cold, refusal, with_token};
use crate::support::{Kubeconfig, Plugin, Sidecar};

const MIB: usize = 1 << 20;

#[test]
fn sixteen_mebibytes_load_and_one_more_byte_does_not() {
    let padded = |token, size: usize| {
        let text = with_token(token).to_string();
        format!("{text}{}", " ".repeat(size - text.len()))
    };
    let sidecar = Sidecar::start(&padded("fits", 16 * MIB));
    sidecar.reload(&padded("too large", 16 * MIB + 1));
    crate::support::eventually("the refusal", || sidecar.get("/v1/contexts").text().contains("16 MiB"));
    assert_eq!(sidecar.token("test"), "fits");
}

#[test]
fn what_would_expand_without_bound_is_refused_in_bounded_memory() {
    let laughs = (1..12).fold("a0: &a0 [x]\n".to_owned(), |text, level| {
        format!("{text}a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(10))
    });
    let large = "x".repeat(MIB);
    let many = 0..2000;
    let one_user =
        many.clone().fold(with_token(&large), |it, n| it.context_of(&format!("c{n}"), "test", "test"));
    let entry = json!({"server": "https://127.0.0.1:1", "certificate-authority": "large.crt"});
    let long_host = json!({"server": format!("https://{}", "x".repeat(60_000))});
    let one_fault = many.clone().fold(with_token("t").cluster("long", long_host), |it, n| {
        it.context_of(&format!("c{n}"), "long", "test")
    });
    let one_file = many.fold(with_token("t"), |it, n| it.cluster(&format!("c{n}"), entry.clone()));
    for (kind, content) in [
        ("nested aliases", laughs),
        ("one large anchor", format!("a: &a {large}\nb: [{}]", "*a,".repeat(2000))),
        ("one large merge", format!("a: &a {{k: {large}}}\nb: [{}]", "{<<: *a},".repeat(2000))),
        ("flow nesting", format!("a: {}", "[".repeat(100_000))),
        ("block nesting", format!("a:\n{}x", "- ".repeat(100_000))),
        ("one large user in every context", one_user.to_string()),
        ("one large file in every cluster", one_file.to_string()),
        ("one long fault in every context", one_fault.to_string()),
    ] {
        let sidecar =
            Sidecar::builder().kubeconfig(&with_token("good")).args(["--allow-server=127.0.0.1"]).start();
        let body = format!("{}\n", "A".repeat(64)).repeat(MIB / 64);
        let pem = format!("-----BEGIN CERTIFICATE-----\n{body}-----END CERTIFICATE-----\n");
        fs::write(sidecar.path("config/large.crt"), pem).unwrap();
        sidecar.reload(&content);
        let error = crate::support::eventually_some(kind, || {
            sidecar.get("/v1/contexts").ok()["kubeconfigError"].as_str().map(String::from)
        });
        assert!(error.contains("limit"), "{kind}: {error}");
        assert!(sidecar.peak_rss_kib() < 192 * 1024, "{kind}: {} KiB", sidecar.peak_rss_kib());
        assert_eq!(sidecar.token("test"), "good");
    }
}

#[test]
fn a_plugins_output_is_capped() {
    let plugin = Plugin::script("yes");
    assert_says(&refusal(&cold(&plugin), "test", 502), &["1 MiB"]);
}

/// With `--nocapture` it prints the times and the memory.
#[test]
fn memory_is_linear_up_to_two_thousand_contexts_and_only_the_used_ones_run_a_plugin() {
    let names: Vec<_> = (0..20).map(|n| format!("host-{n}.cluster.example.test")).collect();
    let ca = BASE64_STANDARD.encode(rcgen::generate_simple_self_signed(names).unwrap().cert.pem());
    let peaks = [500, 1000, 2000].map(|count| {
        let plugin = Plugin::script(r#"reply "{\"token\":\"$2\"}""#);
        let config = (0..count).fold(Kubeconfig::new(), |config, n| {
            let (name, mut user) = (format!("c{n}"), plugin.user());
            user["exec"]["args"] = json!(["--cluster-name", name, "--region", "us-east-1"]);
            config.context(
                &name,
                json!({"server": format!("https://{name}.test"), "certificate-authority-data": ca}),
                user,
            )
        });
        let (builder, edited) =
            (Sidecar::builder().kubeconfig(&config).plugin(&plugin), config.namespace("a").to_string());
        let start = Instant::now();
        let sidecar = builder.start();
        let (load, start) = (start.elapsed(), Instant::now());
        sidecar.reload(&edited);
        let (reload, peak) = (start.elapsed(), sidecar.peak_rss_kib());
        println!(
            "{count} contexts, {} KiB: load {load:.0?}, reload {reload:.0?}, peak {peak} KiB",
            edited.len() / 1024
        );

        assert_eq!(sidecar.get("/v1/contexts").ok()["contexts"].as_array().unwrap().len(), count);
        assert_eq!([sidecar.token("c0"), sidecar.token("c499")], ["c0", "c499"]);
        assert_eq!(plugin.runs(), 2);
        peak
    });
    // Linear growth makes the second step twice the first, and quadratic growth four times.
    assert!(peaks[2] - peaks[1] < 3 * (peaks[1] - peaks[0]), "{peaks:?}");
}
