//! Just enough HTTP/1.1 to question the sidecar's socket, sharing no code with the sidecar.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::PATIENCE;

/// Percent-encodes a query value or a path segment.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body)
            .unwrap_or_else(|_| panic!("not JSON: {} {}", self.status, self.text()))
    }

    /// The status must be 2xx. Gives the JSON body.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status / 100, 2, "{} {}", self.status, self.text());
        self.json()
    }

    /// The status must be `status`. Gives the message of the `Status` object in the body.
    #[track_caller]
    pub fn error(&self, status: u16) -> String {
        assert_eq!(self.status, status, "{}", self.text());
        self.json()["message"].as_str().unwrap().to_owned()
    }

    /// Reads one response, and nothing that follows it.
    pub fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        let status = read_line(stream)?.split(' ').nth(1).and_then(|code| code.parse().ok());
        let status = status.ok_or(io::ErrorKind::InvalidData)?;
        let mut response = Self { status, headers: Vec::new(), body: Vec::new() };
        while let Some((name, value)) = read_line(stream)?.split_once(':') {
            response.headers.push((name.to_owned(), value.trim().to_owned()));
        }
        if let Some(length) = response.header("content-length") {
            response.read_body(stream, length.parse().unwrap())?;
        } else if response.header("transfer-encoding").is_some() {
            while let length @ 1.. = usize::from_str_radix(&read_line(stream)?, 16).unwrap() {
                response.read_body(stream, length)?;
                read_line(stream)?;
            }
            read_line(stream)?;
        }
        Ok(response)
    }

    fn read_body(&mut self, stream: &mut impl Read, length: usize) -> io::Result<()> {
        let start = self.body.len();
        self.body.resize(start + length, 0);
        stream.read_exact(&mut self.body[start..])
    }
}

fn read_line(stream: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    match stream.read_line(&mut line)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(line.trim_end().to_owned()),
    }
}

/// Sends a request's head and whatever follows it in one write, on a new connection.
pub(super) fn exchange(
    socket: &Path,
    request_line: &str,
    headers: &[(&str, &str)],
    following: &[u8],
) -> io::Result<(Response, BufReader<UnixStream>)> {
    let mut stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head = format!("{request_line} HTTP/1.1\r\nHost: kubeporter\r\n{headers}\r\n");
    // A refusal may come before the body is read, and is then still there to be read.
    let sent = stream.write_all(&[head.as_bytes(), following].concat());
    let mut stream = BufReader::new(stream);
    let response = Response::read(&mut stream).map_err(|error| sent.err().unwrap_or(error))?;
    Ok((response, stream))
}
