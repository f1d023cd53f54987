//! The one place where results and errors become responses.

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::{Either, Full};
use serde::Serialize;

use crate::{
    api::Status,
    cluster::{self, Body, Context, LookupError, TokenError},
    credential, proxy,
    text::one_line,
    tunnel,
};

pub type Answer = Result<Response<Body>, Problem>;

pub struct Problem {
    code: StatusCode,
    message: String,
    /// The sidecar is starting or stopping, so asking again will help.
    passing: bool,
}

impl Problem {
    pub fn new(code: StatusCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), passing: false }
    }

    pub fn not_yet(message: impl Into<String>) -> Self {
        Self { passing: true, ..Self::new(StatusCode::SERVICE_UNAVAILABLE, message) }
    }

    /// For `map_err`: the error, with the name of the context that it happened in.
    pub fn within<E: Coded>(context: &Context) -> impl Fn(E) -> Self {
        |error| Self::new(error.code(), format!("context {:?}: {error}", context.name))
    }

    pub fn into_message(self) -> String {
        self.message
    }

    pub fn into_response(self) -> Response<Body> {
        let reason = match self.code {
            StatusCode::UNPROCESSABLE_ENTITY => "Invalid".into(),
            code => code.canonical_reason().unwrap_or_default().replace(' ', ""),
        };
        let (kind, api_version, status) = ("Status".into(), "v1".into(), "Failure".into());
        let mut response = json(&Status {
            kind,
            api_version,
            status,
            message: self.message,
            reason,
            code: self.code.into(),
        });
        *response.status_mut() = self.code;
        if self.passing {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }

    /// For a Kubernetes client, to which a 404 would mean that its objects have been deleted.
    pub fn into_proxy_response(mut self) -> Response<Body> {
        if matches!(self.code, StatusCode::NOT_FOUND | StatusCode::UNPROCESSABLE_ENTITY) {
            self.code = StatusCode::SERVICE_UNAVAILABLE;
        }
        // During discovery kubectl drops an error's body, but it always prints a warning.
        let quoted = one_line(&self.message).replace('\\', r"\\").replace('"', "\\\"");
        let warning = HeaderValue::try_from(format!("299 - \"kubeporter: {quoted}\""));
        let mut response = self.into_response();
        response.headers_mut().extend(warning.map(|warning| (header::WARNING, warning)));
        response
    }
}

/// An error that knows its HTTP status.
pub trait Coded: std::error::Error {
    fn code(&self) -> StatusCode;
}

impl From<LookupError> for Problem {
    fn from(error: LookupError) -> Self {
        let code = match error {
            LookupError::NotLoaded(cause) => return Self::not_yet(cause),
            LookupError::NoCurrent(_) | LookupError::AmbiguousUser(_) => StatusCode::BAD_REQUEST,
            LookupError::Unknown { .. } | LookupError::NotInCluster | LookupError::UnknownPair(_) => {
                StatusCode::NOT_FOUND
            }
            LookupError::Invalid { .. } => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self::new(code, error.to_string())
    }
}

impl Coded for credential::Error {
    fn code(&self) -> StatusCode {
        StatusCode::BAD_GATEWAY
    }
}

impl Coded for TokenError {
    fn code(&self) -> StatusCode {
        match self {
            Self::Credential(error) => error.code(),
            Self::Impersonates => StatusCode::FORBIDDEN,
            Self::NoToken | Self::Inexpressible => StatusCode::CONFLICT,
        }
    }
}

impl Coded for cluster::Error {
    fn code(&self) -> StatusCode {
        match self {
            Self::Path => StatusCode::URI_TOO_LONG,
            _ => StatusCode::BAD_GATEWAY,
        }
    }
}

impl Coded for proxy::Error {
    fn code(&self) -> StatusCode {
        match self {
            Self::Impersonation => StatusCode::FORBIDDEN,
            Self::Path | Self::Body(_) => StatusCode::BAD_REQUEST,
            Self::Cluster(error) => error.code(),
        }
    }
}

impl Coded for tunnel::Error {
    fn code(&self) -> StatusCode {
        match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::NotAllowed(_) => StatusCode::FORBIDDEN,
            Self::TooMany(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::NotReady(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Finished(_) => StatusCode::CONFLICT,
            Self::Refused { code: code @ (StatusCode::FORBIDDEN | StatusCode::NOT_FOUND), .. } => *code,
            Self::Refused { .. } => StatusCode::BAD_GATEWAY,
            Self::Silent => StatusCode::GATEWAY_TIMEOUT,
            Self::Cluster(error) => error.code(),
        }
    }
}

pub fn typed(content_type: &'static str, body: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(Either::Left(Full::new(body.into())));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn text(body: &'static str) -> Response<Body> {
    typed("text/plain", body)
}

pub fn json(value: &impl Serialize) -> Response<Body> {
    let mut body = serde_json::to_vec(value).expect("the API's types are plain data");
    body.push(b'\n');
    typed("application/json", body)
}
