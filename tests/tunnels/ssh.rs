//! One ssh block for every pod of every context.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::{common::*, support::*};

const ARN: &str = "arn:aws:eks:us-east-1:123456789012:cluster/Prod_East";

/// `ssh` or `scp`, with the boxes' key and nothing of this machine's own settings.
pub fn ssh(program: &str, sidecar: &Sidecar, config: &Path) -> Command {
    let mut command = clean_command(program);
    command.arg("-F").arg(config).arg("-i").arg(Cluster::main().ssh_key());
    command.args(["-oUser=root", "-oBatchMode=yes", "-oIdentitiesOnly=yes"]);
    command.arg(format!("-oUserKnownHostsFile={}", sidecar.path("known_hosts").display()));
    command
}

#[test]
#[ignore = "needs the test cluster"]
fn ssh_scp_and_rsync_reach_three_pods_in_two_clusters() {
    let (new, old) = (Cluster::main().namespace(), Cluster::old().namespace());
    at_once(
        2,
        |index| if index == 0 { new.start_boxes(&["head", "worker.1"]) } else { old.start_boxes(&["far"]) },
    );
    let sidecar = Sidecar::start(
        &Kubeconfig::new().context(ARN, new.cluster.entry(), new.cluster.token_user()).context(
            "old",
            old.cluster.entry(),
            old.cluster.certificate_user(),
        ),
    );
    let (config, block) = (sidecar.path("ssh_config"), sidecar.cli(&["ssh-config"]).ok());
    fs::write(&config, &block).unwrap();
    let contexts = sidecar.get("/v1/contexts").ok();
    let alias = contexts["contexts"][0]["sshName"].as_str().unwrap();
    assert_mentions(&block, &[ARN, alias]);

    for (seed, (namespace, pod, alias)) in
        [(&new, "head", alias), (&new, "worker.1", alias), (&old, "far", "old")].into_iter().enumerate()
    {
        let host = format!("{pod}.{}.{}.kubeporter", namespace.name, alias.to_uppercase());
        assert_eq!(ssh("ssh", &sidecar, &config).args([&host, "hostname"]).ok(), pod);

        let (bytes, sent, back) =
            (random_bytes(seed as u64, 2 * MIB), sidecar.path("sent"), sidecar.path(pod));
        fs::write(&sent, &bytes).unwrap();
        ssh("scp", &sidecar, &config).arg(&sent).arg(format!("{host}:/tmp/file")).ok();
        assert_eq!(namespace.exec(pod, "sha256sum </tmp/file"), format!("{}  -", sha256(&bytes)));
        let shell = ssh("ssh", &sidecar, &config);
        let shell =
            shell.get_args().fold("ssh".to_owned(), |line, word| format!("{line} {}", word.display()));
        clean_command("rsync").args(["-e", &shell, &format!("{host}:/tmp/file")]).arg(&back).ok();
        assert!(fs::read(back).unwrap() == bytes);
    }
    await_no_tunnels(&sidecar);
    let records = records(&sidecar);
    assert_eq!(records.len(), 9);
    assert!(records.iter().all(|it| it["end"]["clean"] == true), "{records:#?}");

    let unknown = ssh("ssh", &sidecar, &config).args(["head.default.no_such.kubeporter", "true"]).fails();
    assert_mentions(&unknown, &["no context has the ssh name"]);
}
