//! A cloud's token endpoint, on loopback.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    /// By lower-case name.
    pub headers: HashMap<String, String>,
    pub form: HashMap<String, String>,
}

/// A status, and a body of JSON or XML.
pub type Answer = (u16, String);

/// It serves until the test binary exits.
pub struct Endpoint {
    pub url: String,
    /// For an HTTPS endpoint, the certificate to trust, in PEM.
    pub certificate: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Endpoint {
    pub fn http(answer: impl Fn(&Request) -> Answer + Send + 'static) -> Self {
        Self::start(None, answer)
    }

    pub fn https(answer: impl Fn(&Request) -> Answer + Send + 'static) -> Self {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let tls = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key.into());
        Self { certificate: made.cert.pem(), ..Self::start(Some(Arc::new(tls.unwrap())), answer) }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    fn start(tls: Option<Arc<ServerConfig>>, answer: impl Fn(&Request) -> Answer + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url =
            format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&requests);
        let record = move |request: Request| {
            seen.lock().unwrap().push(request.clone());
            answer(&request)
        };
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                // A client that hangs up reports that itself.
                let _ = match &tls {
                    Some(tls) => {
                        serve(StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket), &record)
                    }
                    None => serve(socket, &record),
                };
            }
        });
        Self { url, certificate: String::new(), requests }
    }
}

fn serve(stream: impl Read + Write, answer: impl Fn(Request) -> Answer) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let head: Vec<_> =
        (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let path =
        head.first().and_then(|line| line.split(' ').nth(1)).ok_or(io::ErrorKind::UnexpectedEof)?.into();
    let header =
        |line: &String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into()));
    let headers: HashMap<String, String> = head.iter().filter_map(header).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body)?;

    let (status, body) =
        answer(Request { path, headers, form: serde_urlencoded::from_bytes(&body).unwrap() });
    let kind = if body.starts_with('<') { "text/xml" } else { "application/json" };
    let head = format!(
        "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Type: {kind}\r\nContent-Length: {}",
        body.len()
    );
    stream.get_mut().write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
    stream.get_mut().flush()
}
