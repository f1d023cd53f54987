//! From one file's text to kube's types. No error quotes the text, which holds secrets.

use kube::config::Kubeconfig;
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, Error, Options};

use super::files::LARGEST;

pub fn parse(text: &str) -> Result<Kubeconfig, String> {
    // All of it must parse: a slip of indentation can end the first document early, and hide the rest.
    let documents: Vec<Value> =
        serde_saphyr::from_multiple_with_options(text, options()).map_err(|error| describe(&error))?;
    // Like kubectl, use the first document alone.
    let mut root = match documents.into_iter().next() {
        None | Some(Value::Null) => Map::new(),
        Some(Value::Object(root)) => root,
        Some(_) => return Err("it is not a YAML mapping; is it still base64-encoded?".into()),
    };
    drop_unset(&mut root);
    for (field, expected) in [("kind", "Config"), ("apiVersion", "v1")] {
        if root.get(field).is_some_and(|value| value != expected) {
            return Err(format!("its {field} is not {expected}, so it is not a kubeconfig"));
        }
    }
    root.retain(|field, _| ["clusters", "users", "contexts", "current-context"].contains(&field.as_str()));
    fit_to_kube(&mut root);
    serde_path_to_error::deserialize(Value::Object(root)).map_err(|error| {
        // As deep as `users[0].user.exec.env`: below that the keys are the author's own text.
        let steps: Vec<_> = error.path().iter().take(5).map(ToString::to_string).collect();
        let field = steps.join(".").replace(".[", "[");
        format!("{field} has the wrong type or lacks a part; quote text that YAML would read as a number or boolean")
    })
}

fn options() -> Options {
    let mut budget = serde_saphyr::Budget::default();
    // Aliases may repeat text, but not beyond what a file of the largest size could hold.
    budget.max_total_scalar_bytes = LARGEST;
    budget.max_recorded_anchor_bytes = LARGEST;
    budget.max_nodes = 500_000;
    budget.enforce_alias_anchor_ratio = false;
    let mut options = Options::default();
    options.budget = Some(budget);
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    options.with_snippet = false;
    options
}

fn describe(error: &Error) -> String {
    let place = error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
    let place = place.unwrap_or_default();
    let over_limit = format!("it passes the limit on nesting, size or alias expansion{place}");
    match error.without_snippet() {
        Error::Budget { .. }
        | Error::AliasError { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasExpansionLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => over_limit,
        // The scanner looks ahead, so it meets a run of brackets before the budget does.
        other if other.to_string().contains("recursion limit exceeded") => over_limit,
        Error::NonFiniteFloat { .. } => format!("it has a value that reads as a number{place}; quote it"),
        _ => {
            format!("it is not valid YAML{place}; check the indentation (spaces, not tabs) and quotes there")
        }
    }
}

/// To client-go, null and the empty string both mean unset.
fn drop_unset(fields: &mut Map<String, Value>) {
    fields.retain(|_, value| !value.is_null() && value != "");
    for (_, value) in fields.iter_mut().filter(|(field, _)| *field != "extension") {
        match value {
            Value::Object(inner) => drop_unset(inner),
            Value::Array(items) => {
                items.retain(|item| !item.is_null());
                items.iter_mut().filter_map(Value::as_object_mut).for_each(drop_unset);
            }
            _ => {}
        }
    }
}

/// kube's types would refuse the whole file for what client-go takes, or holds against one entry only.
fn fit_to_kube(root: &mut Map<String, Value>) {
    let entries =
        root.values_mut().filter_map(Value::as_array_mut).flatten().filter_map(Value::as_object_mut);
    for entry in entries {
        entry.entry("name").or_insert("".into());
        if let Some(Value::Object(context)) = entry.get_mut("context") {
            context.entry("cluster").or_insert("".into());
        }
        if let Some(user) = entry.get_mut("user") {
            if let Some(Value::Object(provider)) = user.get_mut("auth-provider") {
                provider.entry("name").or_insert("".into());
            }
            // No plugin is run interactively, whatever this says.
            if let Some(Value::Object(exec)) = user.get_mut("exec") {
                exec.remove("interactiveMode");
            }
        }
        for extensions in entry.values_mut().filter_map(|body| body.get_mut("extensions")?.as_array_mut()) {
            extensions
                .retain(|extension| extension.get("name").is_some() && extension.get("extension").is_some());
        }
    }
}
