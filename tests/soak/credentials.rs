//! Tokens and proxied requests, judged by what the plugins printed and by what the API server says.

use std::fs;
use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use jiff::Timestamp;
use serde_json::Value;

use crate::scene::{CONTEXTS, Scene};
use crate::support::{PATIENCE, Plugin, Response};

/// One request that needs no hold on the `Sidecar`, which a fault may be restarting.
pub fn ask(socket: &Path, request_line: &str, body: &str) -> io::Result<Response> {
    let mut stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(PATIENCE / 2))?;
    let headers = format!("Host: k\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
    stream.write_all(format!("{request_line} HTTP/1.1\r\n{headers}\r\n\r\n{body}").as_bytes())?;
    Response::read(&mut BufReader::new(stream))
}

/// When `token` expires, if `plugin` ever printed it.
pub fn expiry_of(plugin: &Plugin, token: &str) -> Option<Timestamp> {
    let issued = fs::read_to_string(plugin.file("issued")).ok()?;
    let line = issued.lines().rfind(|line| line.contains(&format!(r#""token": "{token}""#)))?;
    Some(expiry_in(&serde_json::from_str::<Value>(line).unwrap()["status"]))
}

fn expiry_in(credential: &Value) -> Timestamp {
    credential["expirationTimestamp"].as_str().unwrap().parse().unwrap()
}

impl Scene {
    /// A refusal says why, and is never for an expired credential.
    pub fn judge_refusal(&self, what: &str, refusal: &Response) {
        self.tally.add(&format!("{what}s refused with {}", refusal.status), 1);
        if refusal.status == 401 || refusal.text().trim().is_empty() {
            self.violation(format!("a {what} was refused with {}: {}", refusal.status, refusal.text()));
        }
    }

    /// Only a killed sidecar may leave a request unanswered.
    pub fn judge_silence(&self, what: &str, kills: usize, error: &io::Error) {
        if self.kills.is_steady_since(kills) {
            self.violation(format!("no answer for a {what}: {error}"));
        }
    }

    /// The body of a successful answer, and the plugins whose identity it may have.
    fn served(&self, what: &str, context: &str, line: &str, body: &str) -> Option<(Value, [&Plugin; 2])> {
        let (swaps, kills) = (self.swaps.now(), self.kills.now());
        let answer =
            ask(&self.socket, line, body).map_err(|error| self.judge_silence(what, kills, &error)).ok()?;
        if answer.status / 100 != 2 {
            self.judge_refusal(what, &answer);
            return None;
        }
        self.tally.add(&format!("{what}s served"), 1);
        let other = if self.swaps.is_steady_since(swaps) { swaps } else { swaps + 2 };
        Some((answer.json(), [swaps, other].map(|swaps| self.plugin_of(context, swaps))))
    }
}

pub fn ask_for_token(scene: &Scene) -> bool {
    let (context, asked) = (CONTEXTS[0], Timestamp::now());
    let line = format!("GET /v1/token?context={context}");
    let Some((answer, owners)) = scene.served("token", context, &line, "") else { return false };
    // On a loaded machine the answer may lie unread for a while.
    let used = if scene.form.timed { Timestamp::now() } else { asked };
    match owners.iter().find_map(|plugin| expiry_of(plugin, answer["token"].as_str().unwrap())) {
        None => scene.violation(format!("a token of another identity: {answer}")),
        Some(expiry) if expiry <= used || expiry_in(&answer) > expiry => {
            scene.violation(format!("a token that expires at {expiry} was served at {used}: {answer}"));
        }
        Some(_) => {}
    }
    true
}

pub fn ask_who_am_i(scene: &Scene, context: &str) -> bool {
    let line = format!("POST /v1/proxy/{context}/apis/authentication.k8s.io/v1/selfsubjectreviews");
    let review = r#"{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}"#;
    let Some((answer, owners)) = scene.served("proxied request", context, &line, review) else {
        return false;
    };
    let user = &answer["status"]["userInfo"]["username"];
    if !owners.iter().any(|plugin| *user == plugin.name) {
        scene.violation(format!("a proxied request in {context} acted as {user}"));
    }
    true
}
