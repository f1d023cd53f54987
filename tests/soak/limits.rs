//! Each limit at its default, reached under the shipped memory cap. tests/deploy tries the largest
//! kubeconfig that is accepted.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, iter, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::Value;

use crate::control_group::ControlGroup;
use crate::memory_cap::Capped;
use crate::support::{Cluster, Kubeconfig, PATIENCE, Plugin, Response, Sidecar, eventually, free_port, port};
use crate::traffic::expect;

const MOST_TUNNELS: usize = 2048;
/// On the socket, and again on the proxy port.
const MOST_CONNECTIONS: usize = MOST_TUNNELS + 512;
const STALLED: usize = 200;

fn many<T>(count: usize, make: impl FnMut() -> T) -> Vec<T> {
    iter::repeat_with(make).take(count).collect()
}

fn tcp(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).and_then(|()| stream.set_nodelay(true)).unwrap();
    stream
}

fn unix(sidecar: &Sidecar, name: &str) -> UnixStream {
    let stream = UnixStream::connect(sidecar.dir().join(name)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn status(mut stream: impl Read + Write, path: &str) -> u16 {
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: k\r\n\r\n").as_bytes()).unwrap();
    Response::read(&mut BufReader::new(stream)).unwrap().status
}

#[track_caller]
fn assert_hung_up_on(mut stream: impl Read) {
    let end = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert_ne!(end, Err(ErrorKind::WouldBlock), "the sidecar should have closed this connection");
}

/// Sends until the peer stops taking bytes for a while, or all are sent.
fn offer(mut stream: &UnixStream, bytes: &[u8]) {
    stream.set_write_timeout(Some(Duration::from_millis(20))).unwrap();
    let _ = stream.write_all(bytes);
}

#[test]
#[ignore = "needs a test cluster of its own"]
fn soak_limit_on_tunnels_with_idle_and_stalled_callers_of_the_socket_and_standing_forwards() {
    let (namespace, listen) = (Cluster::main().namespace(), free_port());
    namespace.start_boxes(&["a"]);
    let forwards =
        format!("--forward=listen={listen},target=a,port=echo;listen=zeros.sock,target=a,port=zeros");
    let capped = Capped::start(Sidecar::builder().kubeconfig(&namespace.kubeconfig()).args([forwards]));
    let sidecar = &capped.sidecar;
    let open_are = |count: usize| {
        eventually(&format!("{count} tunnels"), || sidecar.metric("kubeporter_tunnels_open") == count as f64);
    };
    let echoes = |mut stream: &TcpStream| stream.write_all(b"hi").and_then(|()| expect(&mut stream, b"hi"));

    let mut on_socket = many(MOST_TUNNELS / 2, || sidecar.tunnel("a", port::ECHO));
    let forwarded = many(MOST_TUNNELS / 2, || Some(tcp(listen)).filter(|it| echoes(it).is_ok()).unwrap());
    on_socket.iter_mut().for_each(|tunnel| tunnel.assert_echoes(b"hi"));
    capped.report("2,048 idle tunnels, half of them through a standing forward");
    assert!(sidecar.try_tunnel("target=a&port=7").unwrap_err().error(429).contains("--max-tunnels"));
    many(500, || tcp(listen)).into_iter().for_each(assert_hung_up_on);

    // That port reads nothing, so these stall in both directions.
    on_socket.truncate(MOST_TUNNELS / 2 - STALLED);
    open_are(MOST_TUNNELS - STALLED);
    let stalled = many(STALLED, || unix(sidecar, "zeros.sock"));
    open_are(MOST_TUNNELS);
    let upload = vec![0; 32 << 20];
    stalled.iter().for_each(|stream| offer(stream, &upload));
    let mut carried = 0.0;
    eventually("the stall", || {
        thread::sleep(Duration::from_secs(1));
        std::mem::replace(&mut carried, sidecar.metric("kubeporter_tunnel_bytes_total")) == carried
    });
    capped.report("2,048 tunnels, 200 of them stalled in both directions");

    on_socket.iter_mut().for_each(|tunnel| tunnel.assert_echoes(b"again"));
    forwarded.iter().for_each(|stream| echoes(stream).unwrap());
    drop((on_socket, forwarded, stalled));
    open_are(0);
    sidecar.tunnel("a", port::ECHO).assert_echoes(b"and again");
}

/// Makes TLS connections to the proxy port, as a client of `kubeconfig-proxy` would.
fn proxy_dialer(sidecar: &Sidecar, port: u16) -> impl Fn() -> StreamOwned<ClientConnection, TcpStream> {
    let published = fs::read_to_string(sidecar.dir().join("kubeconfig-proxy")).unwrap();
    let published: Value = serde_saphyr::from_str(&published).unwrap();
    let authority = published["clusters"][0]["cluster"]["certificate-authority-data"].as_str().unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(&BASE64_STANDARD.decode(authority).unwrap()).unwrap()).unwrap();
    let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = Arc::new(
        builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth(),
    );
    move || {
        let client = ClientConnection::new(config.clone(), "127.0.0.1".try_into().unwrap()).unwrap();
        StreamOwned::new(client, tcp(port))
    }
}

#[test]
#[ignore = "needs a test cluster of its own"]
fn soak_limit_on_connections_with_callers_that_never_finish_a_request() {
    let (proxy, health) = (free_port(), free_port());
    let flags = [format!("--proxy-port={proxy}"), format!("--health-address=127.0.0.1:{health}")];
    let capped = Capped::start(Sidecar::builder().kubeconfig(&Cluster::main().kubeconfig()).args(flags));
    let (sidecar, dial) = (&capped.sidecar, proxy_dialer(&capped.sidecar, proxy));

    let silent = [many(1000, || tcp(health)), many(1000, || tcp(proxy))];
    assert_eq!([status(tcp(health), "/readyz"), status(dial(), "/version")], [200, 401]);
    capped.report("1,000 silent callers each on the health port and the proxy port");
    silent.into_iter().flatten().for_each(assert_hung_up_on);

    // The longest URL that the API proxy promises to pass.
    let unfinished = format!("GET /{}", "a".repeat(64 << 10));
    let on_proxy = many(MOST_CONNECTIONS, || {
        let mut stream = dial();
        stream.write_all(unfinished.as_bytes()).and_then(|()| stream.flush()).unwrap();
        stream
    });
    assert_eq!(status(dial(), "/version"), 503);
    let on_socket = many(MOST_CONNECTIONS, || unix(sidecar, "api.sock"));
    on_socket.iter().for_each(|stream| offer(stream, unfinished.as_bytes()));
    assert_eq!(status(unix(sidecar, "api.sock"), "/readyz"), 503);
    assert_eq!(status(tcp(health), "/readyz"), 200);
    capped.report("2,560 callers each on the socket and the proxy port, stopped 64 KiB into a request");

    on_proxy.into_iter().for_each(assert_hung_up_on);
    on_socket.into_iter().for_each(assert_hung_up_on);
    assert_eq!([sidecar.get("/v1/proxy/test/version").status, status(dial(), "/version")], [200, 401]);
}

#[test]
#[ignore = "needs a test cluster of its own"]
fn soak_limit_on_held_bodies_with_callers_that_never_finish_an_upload() {
    const LARGEST_HELD: usize = 3 << 20;
    let capped = Capped::start(Sidecar::builder().kubeconfig(&Cluster::main().kubeconfig()));
    let path = "/v1/proxy/test/api/v1/namespaces/default/configmaps?dryRun=All";
    let head = format!("POST {path} HTTP/1.1\r\nHost: k\r\nContent-Length: {LARGEST_HELD}\r\n\r\n");
    let all_but_a_byte = head + &" ".repeat(LARGEST_HELD - 1);

    let uploads = many(500, || unix(&capped.sidecar, "api.sock"));
    for mut upload in &uploads {
        upload.set_write_timeout(Some(Duration::from_millis(100))).unwrap();
        let _ = upload.write_all(all_but_a_byte.as_bytes());
    }
    capped.report("500 proxied uploads, each stopped a byte short of 3 MiB");
    assert_eq!(capped.sidecar.get("/v1/proxy/test/version").status, 200);
}

#[test]
#[ignore = "needs a test cluster of its own"]
fn soak_limit_on_plugin_output_and_on_the_size_of_a_kubeconfig() {
    let (cluster, plugin) = (Cluster::main(), Plugin::script("sleep 0.5; yes >&2 & yes"));
    let contexts = || (0..100).map(|index| format!("c{index}"));
    let config = contexts().fold(Kubeconfig::new(), |all, name| {
        // Users with the same stanza would share one run.
        let mut user = plugin.user();
        user["exec"]["args"] = [name.as_str()].into();
        all.context(&name, cluster.entry(), user)
    });
    let capped = Capped::start(Sidecar::builder().kubeconfig(&config).plugin(&plugin));
    let sidecar = &capped.sidecar;
    thread::scope(|scope| {
        for context in contexts() {
            scope.spawn(move || assert!(sidecar.get(&format!("/v1/token?context={context}")).status >= 500));
        }
    });
    assert!(plugin.runs() >= 100);
    fs::File::options().write(true).open(sidecar.source()).unwrap().set_len(4 << 30).unwrap();
    eventually("its refusal", || sidecar.metric("kubeporter_kubeconfig_ok") == 0.0);
    capped.report("100 plugins that print without end, then a kubeconfig of 4 GiB");
}

#[test]
#[ignore = "needs a test cluster of its own"]
fn soak_limit_on_the_pods_processes() {
    let (cluster, group) = (Cluster::main(), ControlGroup::new("pids"));
    let plugin = Plugin::tokens(&cluster, 3600);
    let by_name = cluster.entry_at("https://localhost:6443");
    let config = (cluster.kubeconfig().context("plugin", cluster.entry(), plugin.user())).context(
        "named",
        by_name,
        cluster.token_user(),
    );
    let sidecar = Sidecar::builder().kubeconfig(&config).plugin(&plugin).start();
    let mut tunnel = sidecar.tunnel("box", port::ECHO);
    let needing_a_thread = ["/v1/token?context=plugin", "/v1/proxy/named/version"];

    group.set("cgroup.procs", &sidecar.pid());
    group.set("pids.max", &0);
    for route in needing_a_thread {
        let message = sidecar.get(route).error(502);
        assert!(message.contains("limit of processes"), "{message}");
    }
    for namespace in ["one", "two"] {
        sidecar.reload(&config.clone().namespace(namespace));
    }
    tunnel.assert_echoes(b"still here");

    group.set("pids.max", &"max");
    eventually("threads to start again", || {
        needing_a_thread.iter().all(|route| sidecar.get(route).status == 200)
    });
}
