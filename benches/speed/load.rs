//! HTTP load on a unix socket.

use std::io::{BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use crate::sample::timed;
use crate::support::{PATIENCE, Response};

const MOST_REQUESTS_PER_CLIENT: usize = 1_000_000;

pub struct Load<'a> {
    pub socket: &'a Path,
    pub path: &'a str,
    /// What the body of every answer must hold.
    pub expected: &'a str,
    /// Each keeps one connection, and asks again as soon as it has its answer.
    pub clients: usize,
}

impl Load<'_> {
    /// The latency of every request, in milliseconds.
    pub fn run(&self, duration: Duration) -> Vec<f64> {
        let end = Instant::now() + duration;
        thread::scope(|scope| {
            let clients: Vec<_> = (0..self.clients).map(|_| scope.spawn(move || self.client(end))).collect();
            clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
        })
    }

    fn client(&self, end: Instant) -> Vec<f64> {
        let request = format!("GET {} HTTP/1.1\r\nHost: localhost\r\n\r\n", self.path);
        let mut stream = BufReader::new(UnixStream::connect(self.socket).unwrap());
        stream.get_ref().set_read_timeout(Some(PATIENCE)).unwrap();
        let ask = |_| {
            let (latency, response) = timed(|| {
                stream.get_mut().write_all(request.as_bytes()).unwrap();
                Response::read(&mut stream).unwrap()
            });
            let body = response.text();
            assert!(response.status == 200 && body.contains(self.expected), "{} {body}", response.status);
            latency
        };
        (0..MOST_REQUESTS_PER_CLIENT).take_while(|&done| done == 0 || Instant::now() < end).map(ask).collect()
    }
}
