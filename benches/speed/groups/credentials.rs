//! Getting a credential: as a process, and from the socket.

use std::fs;
use std::time::Duration;

use crate::aws::{ARGUMENTS, Aws, TOKEN_PREFIX, WRAPPER_NOTE};
use crate::load::Load;
use crate::report::Report;
use crate::row::{MIB, MS, Unit};
use crate::sample::{column, median, quantile, time_to_print, timed, warm_turns};
use crate::stage::{EKS, Stage};
use crate::support::{Kubeconfig, Plugin, Sidecar, kubeporter};

pub fn processes(stage: &Stage, report: &mut Report) {
    report.note(WRAPPER_NOTE);
    let (site, accepted) = (stage.site(0), stage.cluster.read("token"));
    let wrapper = stage.aws.wrap("wrapper-alone", &format!("echo {TOKEN_PREFIX}"));
    let contenders = [
        (Aws::cli(), &ARGUMENTS[..], TOKEN_PREFIX),
        (site.sidecar.dir().join("bin/kubeporter"), &["credential", "--context", EKS], &accepted),
        (kubeporter().with_file_name("kubeporter-eks"), &ARGUMENTS, TOKEN_PREFIX),
        (wrapper, &[], &accepted),
    ];
    let times = warm_turns(stage.rounds(11), contenders.each_ref(), |(program, arguments, token)| {
        time_to_print(stage.aws.command(program).args(*arguments), token)
    });
    // Apart from the timed runs, since `time` is one more process.
    let record = site.sidecar.path("peak");
    let peaks = warm_turns(stage.rounds(3), contenders.each_ref(), |(program, arguments, token)| {
        let mut time = stage.aws.command("time".as_ref());
        time_to_print(time.args(["-f", "%M", "-o"]).arg(&record).arg(program).args(*arguments), token);
        fs::read_to_string(&record).unwrap().trim().parse::<f64>().unwrap() / 1024.0
    });
    let peer = "`aws eks get-token`";
    for (index, name, target) in [(1, "credential", 100.0), (2, "kubeporter-eks", 30.0)] {
        let row = report.row(format!("`{name}` as a process"), MS, &times[index]).against(peer, &times[0]);
        row.target(target).headline(&format!("{name}, against the AWS CLI"));
        report.row(format!("`{name}`, peak memory"), MIB, &peaks[index]).against(peer, &peaks[0]);
    }
    report.row("The token-swapping wrapper alone", Unit::Context("ms"), &times[3]).against(peer, &times[0]);
}

/// Long enough that a renewal, which starts two thirds in, ends while the old token is still served.
const TOKEN_SECONDS: u32 = 13;
const PLUGIN_TIME: Duration = Duration::from_secs(2);

pub fn token_route(stage: &Stage, report: &mut Report) {
    let plugin = Plugin::script(&format!(
        r#"sleep {}; reply "{{\"token\":\"token-$RUN\",\"expirationTimestamp\":\"$(after {TOKEN_SECONDS})\"}}""#,
        PLUGIN_TIME.as_secs()
    ));
    let config = Kubeconfig::new().context("slow", stage.cluster.entry(), plugin.user());
    let sidecar = Sidecar::builder().kubeconfig(&config).plugin(&plugin).start();
    let load = Load { socket: &sidecar.socket(), path: "/v1/token", expected: "token-", clients: 8 };
    let window = PLUGIN_TIME + Duration::from_millis(500);

    let (mut steady, mut rates, mut renewing) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..stage.rounds(3) {
        let (token, runs) = (sidecar.token("slow"), plugin.runs());
        let (elapsed, latencies) = timed(|| load.run(window));
        assert_eq!(plugin.runs(), runs, "a renewal began in the window that should have none");
        rates.push(latencies.len() as f64 * 1000.0 / elapsed);
        steady.push(latencies);
        // Polled closely, so that the load starts with the plugin.
        let began = (0..TOKEN_SECONDS * 100).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            plugin.runs() > runs
        });
        assert!(began, "the token was never renewed");
        renewing.push(load.run(window));
        assert_ne!(sidecar.token("slow"), token, "the renewal should end within the window");
    }
    let work = |what| format!("`/v1/token`, {} clients: {what}", load.clients);
    let worst = |windows: &[Vec<f64>]| column(windows, |it| quantile(it, 1.0));
    report.row(work("rate"), Unit::Rate("/s"), &rates);
    report.row(work("median latency"), MS, &column(&steady, |it| median(it)));
    report.row(work("99th percentile"), MS, &column(&steady, |it| quantile(it, 0.99)));
    // A worst case is noisy, so "no different" is taken as within a factor of two.
    let row = report.row(work("worst latency while a 2 s plugin renews"), MS, &worst(&renewing));
    row.against("ours, with no renewal", &worst(&steady)).target(0.5);
}
