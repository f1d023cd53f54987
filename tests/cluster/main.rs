//! The other suites prove something only if the clusters and the harness are as strict as they claim.

#[path = "../support/mod.rs"]
mod support;

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;
use support::{Cluster, Plugin, Relay, Run, box_pod, clean_command, eventually, port, unique};

#[test]
#[ignore = "needs the test cluster"]
fn the_api_server_refuses_a_short_token_from_its_expiry_on() {
    for cluster in [Cluster::main(), Cluster::old()] {
        let plugin = Plugin::tokens(&cluster, 5);
        let status = &clean_command(plugin.path()).json()["status"];
        let token = status["token"].as_str().unwrap();
        assert_eq!(cluster.user_of(token), Some(plugin.name.clone()));

        let expiry: jiff::Timestamp = status["expirationTimestamp"].as_str().unwrap().parse().unwrap();
        // The server's own cache would accept it for three seconds more.
        eventually("the expiry", || jiff::Timestamp::now() > expiry + Duration::from_millis(1500));
        assert_eq!(cluster.user_of(token), None);
        assert_eq!(plugin.runs(), 1);
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn the_api_server_refuses_a_revoked_token() {
    let (cluster, user) = (Cluster::main(), unique("user"));
    let token = cluster.token(&user, &[], 3600);
    assert_eq!(cluster.user_of(&token), Some(user.clone()));
    cluster.revoke(&user);
    assert_eq!(cluster.user_of(&token), None);
    assert_eq!(cluster.user_of(&cluster.token(&user, &[], 3600)), Some(user));
}

#[test]
#[ignore = "needs the test cluster"]
fn the_api_server_refuses_an_expired_certificate() {
    let cluster = Cluster::main();
    let plugin = Plugin::certificates(&cluster, 5);
    let status = &clean_command(plugin.path()).json()["status"];
    let pem = plugin.file("client.pem");
    let parts = ["clientCertificateData", "clientKeyData"].map(|part| status[part].as_str().unwrap());
    std::fs::write(&pem, parts.concat()).unwrap();
    let status_code = || {
        let mut curl = clean_command("curl");
        curl.args(["-s", "-o", "/dev/null", "-w", "%{http_code}", &format!("{}/api", cluster.server())]);
        curl.arg("--cacert").arg(cluster.file("ca.crt")).arg("--cert").arg(&pem).ok()
    };
    assert_eq!(status_code(), "200");
    eventually("a refusal", || status_code() == "401");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_container_over_its_memory_limit_is_killed() {
    let namespace = Cluster::main().namespace();
    let mut pod = box_pod("greedy");
    pod["spec"]["restartPolicy"] = json!("Never");
    let container = &mut pod["spec"]["containers"][0];
    container["command"] = json!(["sh", "-c", "sleep 1; exec dd if=/dev/zero of=/dev/null bs=128M count=1"]);
    container["resources"] = json!({"limits": {"memory": "32Mi"}});
    namespace.apply(&pod);
    let exit_code = "--for=jsonpath={.status.containerStatuses[0].state.terminated.exitCode}=137";
    namespace.kubectl().args(["wait", exit_code, "--timeout=100s", "pod/greedy"]).ok();
}

#[test]
#[ignore = "needs the test cluster"]
fn both_clusters_run_boxes_that_know_their_names() {
    for (cluster, minor) in [(Cluster::main(), "34"), (Cluster::old(), "29")] {
        assert_eq!(cluster.kubectl().args(["get", "--raw", "/version"]).json()["minor"], minor);
        let namespace = cluster.namespace();
        namespace.start_boxes(&["one"]);
        assert_eq!(namespace.exec("one", &format!("socat -u TCP:127.0.0.1:{} -", port::HOSTNAME)), "one");
    }
}

#[cfg(test)]
mod relay {
    use super::*;

    fn relay_to_echo() -> Relay {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Relay::to(listener.local_addr().unwrap());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                thread::spawn(move || std::io::copy(&mut &stream, &mut &stream));
            }
        });
        relay
    }

    fn connect(relay: &Relay) -> TcpStream {
        TcpStream::connect(("127.0.0.1", relay.port())).unwrap()
    }

    fn echo(mut stream: &TcpStream) -> Result<(), ErrorKind> {
        stream.write_all(b"x").and_then(|()| stream.read_exact(&mut [0])).map_err(|error| error.kind())
    }

    #[test]
    fn delays_the_handshake_and_each_exchange() {
        let (relay, round_trip) = (relay_to_echo(), Duration::from_millis(50));
        relay.delay(round_trip);
        let start = Instant::now();
        let stream = connect(&relay);
        assert_eq!([echo(&stream), echo(&stream)], [Ok(()), Ok(())]);
        assert!(start.elapsed() >= 3 * round_trip);
    }

    #[test]
    fn a_black_hole_is_silent_and_only_new_connections_heal() {
        let relay = relay_to_echo();
        let stream = connect(&relay);
        assert_eq!(echo(&stream), Ok(()));
        relay.black_hole();
        relay.heal();
        stream.set_read_timeout(Some(Duration::from_millis(300))).unwrap();
        assert_eq!(echo(&stream), Err(ErrorKind::WouldBlock));
        assert_eq!(echo(&connect(&relay)), Ok(()));
        assert_eq!(relay.accepted(), 2);
    }

    #[test]
    fn cuts_a_silent_connection() {
        let relay = relay_to_echo();
        relay.cut_silent_after(Duration::from_millis(200));
        assert_eq!(connect(&relay).read(&mut [0]).unwrap(), 0);
        eventually("the connection to be forgotten", || relay.open() == 0);
    }
}
