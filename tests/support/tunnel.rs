//! A raw tunnel on the sidecar's socket.

use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;

use super::Response;
use super::http::exchange;

/// The caller's end. Dropping it is a full close.
#[derive(Debug)]
pub struct Tunnel {
    /// The `101`.
    pub response: Response,
    stream: BufReader<UnixStream>,
}

impl Tunnel {
    /// Asks for `/v1/tunnel?QUERY`, with `early` straight after the request. The inner error is a refusal.
    pub fn open(socket: &Path, query: &str, early: &[u8]) -> io::Result<Result<Self, Response>> {
        let upgrade = [("Connection", "Upgrade"), ("Upgrade", "tcp")];
        let (response, stream) = exchange(socket, &format!("GET /v1/tunnel?{query}"), &upgrade, early)?;
        Ok(if response.status == 101 { Ok(Self { response, stream }) } else { Err(response) })
    }

    /// The socket itself, to set timeouts on, or to clone for a thread that writes.
    pub fn socket(&self) -> &UnixStream {
        self.stream.get_ref()
    }

    pub fn half_close(&self) {
        self.socket().shutdown(Shutdown::Write).unwrap();
    }

    /// Sends `bytes` to an echo port, and checks that the same come back.
    #[track_caller]
    pub fn assert_echoes(&mut self, bytes: &[u8]) {
        let mut writer = self.socket().try_clone().unwrap();
        let mut echoed = vec![0; bytes.len()];
        let outcome = std::thread::scope(|scope| {
            scope.spawn(move || writer.write_all(bytes));
            self.read_exact(&mut echoed)
        });
        outcome.expect("the echo should come back whole");
        assert!(echoed == bytes, "the echo differs from the {} bytes sent", bytes.len());
    }

    /// Everything up to the end of the stream, trimmed.
    #[track_caller]
    pub fn read_text(&mut self) -> String {
        io::read_to_string(self).unwrap().trim().to_owned()
    }
}

impl Read for Tunnel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer)
    }
}

impl Write for Tunnel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
