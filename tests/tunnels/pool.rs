//! Warm links: when they are made, and when they may no longer be used.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::{common::*, gateway::Gateway, support::*};

#[test]
#[ignore = "needs the test cluster"]
fn spares_follow_use_and_links_are_reused() {
    let gateway = Gateway::new(&Cluster::main(), "pass");
    let sidecar = Sidecar::start(&gateway.kubeconfig());
    assert_eq!(gateway.count("spdy"), 0);
    let _first = echoing(&sidecar, "box");
    eventually("two spares", || gateway.count("spdy") == 3);
    for _ in 0..30 {
        drop(echoing(&sidecar, "box"));
        eventually("its end", || sidecar.metric("kubeporter_tunnels_open") == 1.0);
    }
    assert!(sidecar.metric(HITS) >= 29.0);
    assert!(gateway.count("spdy") <= 5, "{} links", gateway.count("spdy"));
}

#[test]
#[ignore = "needs the test cluster"]
fn with_spares_off_nothing_is_opened_ahead_or_kept() {
    let gateway = Gateway::new(&Cluster::main(), "pass");
    let sidecar = start(&gateway.kubeconfig(), &["--max-spares=0"]);
    for count in 1..=5 {
        drop(echoing(&sidecar, "box"));
        eventually("the link's end", || gateway.count("streams") == count);
        assert_eq!(gateway.count("spdy"), count);
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_withdrawn_right_stops_new_tunnels_at_the_age_limit() {
    let namespace = pod_serving(&[]);
    let user = user_who_may(&namespace, &[("pods/portforward", &["create"])]);
    let config = Kubeconfig::new().context("c", namespace.cluster.entry(), user).namespace(&namespace.name);
    let sidecar = start(&config, &["--link-max-age=2s"]);
    let mut live = echoing(&sidecar, "a");
    twenty_opens_work(&sidecar, "a");
    namespace.kubectl().args(["delete", "rolebinding", "--all"]).ok();
    let refusal =
        within(Duration::from_secs(30), "a refusal", || sidecar.try_tunnel("target=a&port=7").err());
    assert_mentions(&refusal.error(403), &["pods/portforward"]);
    live.assert_echoes(b"a live tunnel has no age limit");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_new_identity_gets_none_of_the_old_links_and_live_tunnels_go_on() {
    let cluster = Cluster::main();
    let sidecar = Sidecar::start(&cluster.kubeconfig());
    let mut live = echoing(&sidecar, "box");
    twenty_opens_work(&sidecar, "box");
    let nobody = json!({"token": cluster.token("nobody", &["testers"], 3600)});
    sidecar.reload(&Kubeconfig::new().context("test", cluster.entry(), nobody));
    assert_mentions(&sidecar.try_tunnel("target=box&port=7").unwrap_err().error(403), &["nobody"]);
    live.assert_echoes(b"after a change of user");
    sidecar.reload(&Kubeconfig::new().context("other", cluster.entry(), cluster.token_user()));
    live.assert_echoes(b"after its context has gone");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_live_tunnel_outlasts_the_credential_that_opened_it() {
    let cluster = Cluster::main();
    let plugin = Plugin::certificates(&cluster, 4);
    let config = Kubeconfig::new().context("c", cluster.entry(), plugin.user());
    let sidecar = Sidecar::builder().kubeconfig(&config).plugin(&plugin).args(["--link-max-age=1s"]).start();
    let mut live = echoing(&sidecar, "box");
    while plugin.runs() < 4 {
        live.assert_echoes(b"old");
        echoing(&sidecar, "box");
        sleep(Duration::from_millis(200));
    }
    live.assert_echoes(b"three renewals later");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_burst_over_several_pods_shares_one_limit_on_upgrades() {
    let namespace = Cluster::main().namespace();
    namespace.start_boxes(&["a", "b"]);
    let (cluster, relay) = (&namespace.cluster, Relay::new(&namespace.cluster));
    let config = Kubeconfig::new().context("test", relay.entry(cluster), cluster.token_user());
    let sidecar = Sidecar::start(&config.namespace(&namespace.name));
    let _live = ["a", "b"].map(|pod| echoing(&sidecar, pod));
    let (before, takes) = (relay.accepted(), || sidecar.metric("kubeporter_pool_takes_total"));
    // No upgrade can finish until the count has been taken.
    relay.delay(Duration::from_secs(3));
    std::thread::scope(|scope| {
        scope.spawn(|| at_once(200, |index| sidecar.tunnel(["a", "b"][index % 2], port::DISCARD)));
        eventually("every caller", || takes() == 202.0 && relay.accepted() - before >= 120);
        sleep(Duration::from_millis(500));
        let dialled = relay.accepted() - before;
        relay.delay(Duration::ZERO);
        assert!(dialled < 150, "{dialled} connections at once");
    });
}
