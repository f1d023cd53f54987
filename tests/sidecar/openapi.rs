//! Holds `docs/openapi.yaml` to the server: the same routes, and no field more or less.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::documents::document;
use crate::support::{Cluster, Kubeconfig, Response, Sidecar, eventually, port};

struct Spec(Value);

impl Spec {
    fn read() -> Self {
        Self(serde_saphyr::from_str(&document("docs/openapi.yaml")).unwrap())
    }

    fn routes(&self) -> BTreeSet<&str> {
        self.0["paths"].as_object().unwrap().keys().map(String::as_str).collect()
    }

    fn follow<'a>(&'a self, node: &'a Value) -> &'a Value {
        node["$ref"].as_str().map_or(node, |pointer| self.0.pointer(&pointer[1..]).unwrap())
    }

    fn check_value(&self, schema: &Value, value: &Value) {
        let schema = self.follow(schema);
        if let Some(allowed) = schema["enum"].as_array() {
            return assert!(allowed.contains(value), "{value} is not in {allowed:?}");
        }
        let kind = match value {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(_) => "integer",
            Value::String(text) => {
                assert!(schema["format"] != "date-time" || text.parse::<jiff::Timestamp>().is_ok(), "{text}");
                "string"
            }
            Value::Array(items) => {
                items.iter().for_each(|item| self.check_value(&schema["items"], item));
                "array"
            }
            Value::Object(fields) => {
                for name in schema["required"].as_array().into_iter().flatten() {
                    assert!(fields.contains_key(name.as_str().unwrap()), "{name} is missing from {value}");
                }
                for (name, field) in fields {
                    assert!(schema["properties"].get(name).is_some(), "{name} is not documented");
                    self.check_value(&schema["properties"][name], field);
                }
                "object"
            }
        };
        let one_of = schema["type"].as_array().is_some_and(|kinds| kinds.contains(&json!(kind)));
        assert!(schema["type"] == kind || one_of, "{value} is not of type {}", schema["type"]);
    }

    fn check_response(&self, operation: &Value, response: &Response) {
        let (responses, code) = (&operation["responses"], response.status.to_string());
        let documented = self.follow(responses.get(&code).unwrap_or(&responses["default"]));
        let description = documented["description"].as_str().unwrap();
        if documented.get("content").is_some() {
            assert!(responses.get(&code).is_some() || description.contains(&code), "{code} is not described");
            let media = response.header("content-type").unwrap().split(';').next().unwrap();
            if let Some(schema) = documented["content"].get(media).unwrap().get("schema") {
                self.check_value(schema, &response.json());
            }
        }
        for (name, _) in documented["headers"].as_object().into_iter().flatten() {
            assert!(response.header(name).is_some(), "no {name}");
        }
    }
}

#[test]
fn the_servers_routes_are_the_documented_ones() {
    let source = document("src/server.rs");
    let served: BTreeSet<_> =
        source.split('"').filter(|text| text.starts_with('/') && !text.contains(' ')).collect();
    let spec = Spec::read();
    assert_eq!(served, spec.routes().iter().map(|route| route.split('{').next().unwrap()).collect());
}

#[test]
#[ignore = "needs the test cluster"]
fn every_route_answers_as_documented() {
    let (spec, cluster) = (Spec::read(), Cluster::main());
    let kubeconfig = Kubeconfig::new()
        .context("test", cluster.entry(), cluster.token_user())
        .context("certificate", cluster.entry(), cluster.certificate_user())
        .context("down", cluster.entry_at("https://127.0.0.1:1"), cluster.token_user())
        .context_of("invalid", "test", "nobody")
        .current("test");
    let sidecar = Sidecar::builder().kubeconfig(&kubeconfig).args(["--proxy-port=0"]).start();
    let _open = sidecar.tunnel("box", port::ECHO);
    let refused = sidecar.tunnel("box", 81);
    let ended = format!("/v1/tunnels/{}", refused.response.header("kubeporter-tunnel-id").unwrap());
    eventually("the refusal", || !sidecar.get(&ended).ok()["end"].is_null());

    let whole_query = "?context=test&namespace=default&target=pod/box&port=echo&podRunningTimeout=5s";
    let moved = "?target=box&port=7&serverSeal=0";
    let version = "?context=certificate&apiVersion=client.authentication.k8s.io/v1beta1";
    let cases: [(&str, &[(&str, u16)]); 13] = [
        (
            "/v1/token",
            &[
                ("?context=test", 200),
                ("?context=no", 404),
                ("?context=certificate", 409),
                ("?context=invalid", 422),
            ],
        ),
        (
            "/v1/credential",
            &[
                ("", 200),
                (version, 200),
                ("?user=test&cluster=test&proxy=true", 200),
                ("?user=test&serverSeal=0&impersonationSeal=0", 409),
                ("?apiVersion=v0", 400),
            ],
        ),
        ("/v1/refresh", &[(version, 200), ("?context=no", 404)]),
        ("/v1/contexts", &[("", 200)]),
        ("/v1/source", &[("?context=test", 200)]),
        (
            "/v1/tunnel",
            &[
                (whole_query, 101),
                ("?target=no&port=7", 404),
                ("?target=box&port=7&context=down", 502),
                (moved, 409),
            ],
        ),
        ("/v1/target", &[(whole_query, 200), ("?target=box&port=0", 400), (moved, 409)]),
        ("/v1/tunnels", &[("", 200)]),
        ("/v1/tunnels/{id}", &[(&ended, 200), ("/v1/tunnels/0", 404)]),
        (
            "/v1/proxy/{context}/{path}",
            &[("/v1/proxy/test/api", 200), ("/v1/proxy/down/api", 502), ("/v1/proxy/no/api", 503)],
        ),
        ("/healthz", &[("", 200)]),
        ("/readyz", &[("", 200)]),
        ("/metrics", &[("", 200)]),
    ];
    assert_eq!(spec.routes(), cases.iter().map(|(route, _)| *route).collect());
    for (route, requests) in cases {
        let (method, operation) = spec.0["paths"][route].as_object().unwrap().iter().next().unwrap();
        for (request, status) in requests {
            let path = if request.starts_with('/') { (*request).into() } else { format!("{route}{request}") };
            let upgrade = [("Connection", "Upgrade"), ("Upgrade", "tcp")];
            let response = sidecar.request(
                &method.to_uppercase(),
                &path,
                if route == "/v1/tunnel" { &upgrade } else { &[] },
                b"",
            );
            assert_eq!(response.status, *status, "{path}: {}", response.text());
            spec.check_response(operation, &response);
        }
        let parameters = operation["parameters"].as_array().into_iter().flatten().map(|it| spec.follow(it));
        for name in
            parameters.filter(|it| it["in"] == "query").map(|it| format!("{}=", it["name"].as_str().unwrap()))
        {
            assert!(
                requests.iter().any(|(request, status)| *status != 400 && request.contains(&name)),
                "{route} {name}"
            );
        }
    }
}

#[test]
fn every_reference_leads_somewhere() {
    let (spec, text) = (Spec::read(), document("docs/openapi.yaml"));
    let pointers: Vec<_> = text.split("\"#").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert_eq!(pointers.len(), text.matches("$ref").count());
    for pointer in pointers {
        assert!(spec.0.pointer(pointer).is_some(), "{pointer}");
    }
}
