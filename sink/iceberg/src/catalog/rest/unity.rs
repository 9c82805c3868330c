//! What Databricks does not take in a commit to a table of Unity Catalog.

use alluvia_model::{Error, Result};
use serde_json::Value;

fn updates<'a>(change: &'a Value, action: &'a str) -> impl Iterator<Item = &'a Value> {
    change["updates"].as_array().into_iter().flatten().filter(move |update| update["action"] == action)
}

/// Refuses a change that Databricks would refuse or misread, before the pipeline has committed to it.
pub fn check(table: &str, format_version: u64, change: &Value) -> Result<()> {
    let has_vectors = format_version >= 3 || updates(change, "upgrade-format-version").next().is_some();
    let deletes =
        |update: &Value| update["snapshot"]["summary"]["total-delete-files"].as_str().is_some_and(|it| it != "0");
    if !has_vectors && updates(change, "add-snapshot").any(deletes) {
        let what = format!("Databricks would still show the rows that `{table}` deletes in format version 2");
        return Err(Error::config(what).remedy("set `warehouse.format_version: 3`"));
    }
    let mut fields = updates(change, "add-spec").filter_map(|update| update["spec"]["fields"].as_array()).flatten();
    if fields.any(|field| field["transform"] != "identity") {
        return Err(Error::config(format!(
            "Unity Catalog partitions only by a bare column, and `{table}` has a function"
        ))
        .remedy("give `partition_by` a column alone, or use `cluster_by`"));
    }
    Ok(())
}

/// Leaves out tags, and all from a second snapshot on. Says whether that leaves nothing for another request.
pub fn cut_to_fit(change: &mut Value) -> bool {
    let Some(updates) = change["updates"].as_array_mut() else { return true };
    updates.retain(|update| update["type"] != "tag");
    let second = updates.iter().enumerate().filter(|(_, update)| update["action"] == "add-snapshot").nth(1);
    second.map(|(at, _)| at).map(|at| updates.truncate(at)).is_none()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_loses_its_tags_and_ends_before_its_second_snapshot() {
        let [snapshot, branch, tag] =
            [("add-snapshot", ""), ("set-snapshot-ref", "branch"), ("set-snapshot-ref", "tag")]
                .map(|(action, kind)| json!({ "action": action, "type": kind }));
        let mut change = json!({ "updates": [snapshot, branch, snapshot, branch, tag] });
        assert!(!cut_to_fit(&mut change) && change == json!({ "updates": [snapshot, branch] }));
        let mut change = json!({ "updates": [snapshot, branch, tag] });
        assert!(cut_to_fit(&mut change) && change == json!({ "updates": [snapshot, branch] }));
    }

    #[test]
    fn deletes_are_refused_only_in_format_version_2() {
        let deleting = json!({ "action": "add-snapshot", "snapshot": { "summary": { "total-delete-files": "1" } } });
        let (change, upgrade) = (json!({ "updates": [deleting] }), json!({ "action": "upgrade-format-version" }));
        assert!(check("t", 2, &change).is_err() && check("t", 3, &change).is_ok());
        assert!(check("t", 2, &json!({ "updates": [upgrade, deleting] })).is_ok());
    }
}
