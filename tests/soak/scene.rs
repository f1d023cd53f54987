//! What the load and the faults share: the cluster, the plugins, and the record of what happened.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use parking_lot::Mutex;

use crate::support::{Cluster, Kubeconfig, Namespace, Plugin, Relay, Sidecar, free_port};
use crate::volume::Tmpfs;
use crate::{credentials, traffic};

/// The first two have tokens, and exchange users at each swap.
pub const CONTEXTS: [&str; 3] = ["first", "second", "certificate"];
pub const PODS: [&str; 2] = ["a", "b"];
/// The lifetime of every credential.
pub const LIFETIME: Duration = Duration::from_secs(4);

#[derive(Clone, Copy)]
pub struct Form {
    pub seed: u64,
    pub busy_tunnels: usize,
    pub short_tunnels: usize,
    pub opens_per_second: u32,
    /// Both the time between pings and the time that an answer may take.
    pub ping: Duration,
    pub link_max_age: Duration,
    /// Whether times are asserted, which takes an otherwise idle machine.
    pub timed: bool,
}

impl Form {
    pub fn from_environment() -> Self {
        let seed = env::var("SOAK_SEED").map_or(1, |seed| seed.parse().unwrap());
        let timed = env::var_os("SOAK_FULL").is_some();
        let (busy_tunnels, short_tunnels, opens_per_second) =
            if timed { (200, 20_000, 160) } else { (40, 600, 25) };
        // The full form has the default timers.
        let [ping, link_max_age] = if timed { [10, 300] } else { [4, 8] }.map(Duration::from_secs);
        Self { seed, busy_tunnels, short_tunnels, opens_per_second, ping, link_max_age, timed }
    }
}

/// Counts a kind of change, and is odd while one is under way.
#[derive(Default)]
pub struct Epoch(AtomicUsize);

impl Epoch {
    pub fn now(&self) -> usize {
        self.0.load(SeqCst)
    }

    pub fn change(&self, change: impl FnOnce()) {
        self.0.fetch_add(1, SeqCst);
        change();
        self.0.fetch_add(1, SeqCst);
    }

    pub fn is_steady_since(&self, earlier: usize) -> bool {
        earlier.is_multiple_of(2) && earlier == self.now()
    }
}

#[derive(Default)]
pub struct Tally(Mutex<BTreeMap<String, usize>>);

impl Tally {
    pub fn add(&self, name: &str, count: usize) {
        *self.0.lock().entry(name.into()).or_default() += count;
    }

    pub fn get(&self, name: &str) -> usize {
        self.0.lock().get(name).copied().unwrap_or(0)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.lock().iter().try_for_each(|(name, count)| writeln!(formatter, "{count:>12} {name}"))
    }
}

pub struct Scene {
    pub form: Form,
    pub namespace: Namespace,
    pub relay: Relay,
    /// One for each context, before any swap.
    pub plugins: [Plugin; 3],
    pub volume: Tmpfs,
    pub socket: PathBuf,
    pub swaps: Epoch,
    pub kills: Epoch,
    /// How many busy tunnels are open, and when each last echoed.
    pub busy: AtomicUsize,
    pub last_echo: Mutex<Vec<Instant>>,
    pub tally: Tally,
    pub violations: Mutex<Vec<String>>,
    stopped: AtomicBool,
}

impl Scene {
    pub fn start(form: Form) -> (Self, Sidecar) {
        crate::memory_cap::raise_descriptor_limit();
        let cluster = Cluster::main();
        let namespace = cluster.namespace();
        let plugins = [(); 3].map(|()| Plugin::issuing(&cluster, ""));
        thread::scope(|scope| {
            // A user's first short token is slow to come.
            for plugin in &plugins[..2] {
                scope.spawn(|| cluster.token(&plugin.name, &["system:masters"], LIFETIME.as_secs() as u32));
            }
            namespace.start_boxes(&PODS);
        });
        let builder = plugins.iter().fold(Sidecar::builder(), |builder, plugin| builder.plugin(plugin));
        let scene = Self {
            form,
            namespace,
            relay: Relay::new(&cluster),
            plugins,
            volume: Tmpfs::mount(builder.path("run"), Tmpfs::binary_size() + (1 << 20)),
            socket: builder.path("run/api.sock"),
            swaps: Epoch::default(),
            kills: Epoch::default(),
            busy: 0.into(),
            last_echo: vec![Instant::now(); form.busy_tunnels].into(),
            tally: Tally::default(),
            violations: Mutex::default(),
            stopped: false.into(),
        };
        scene.mend_plugins();
        let flags = [
            format!("--state-dir={}", builder.path("home/state").display()),
            format!("--proxy-port={}", free_port()),
            format!("--ping-interval={:?}", form.ping),
            format!("--ping-timeout={:?}", form.ping),
            format!("--link-max-age={:?}", form.link_max_age),
            "--plugin-timeout=5s".into(),
            "--log-level=warn".into(),
            "--token-file=first=first".into(),
        ];
        let sidecar = builder.kubeconfig(&scene.kubeconfig()).args(flags).start();
        (scene, sidecar)
    }

    /// Each plugin keeps a copy of what it prints, by which served tokens are judged.
    pub fn mend_plugins(&self) {
        for (plugin, kind) in self.plugins.iter().zip(["token", "token", "certificate"]) {
            let issue = format!("issue {kind} {}", LIFETIME.as_secs());
            plugin.set_script(&format!(r#"out=$({issue}) && printf '%s\n' "$out" | tee -a "$DIR/issued""#));
        }
    }

    /// The plugin behind a context, at a reading of `swaps`.
    pub fn plugin_of(&self, context: &str, swaps: usize) -> &Plugin {
        let index = CONTEXTS.iter().position(|name| *name == context).unwrap();
        &self.plugins[if index < 2 { (index + swaps.div_ceil(2)) % 2 } else { index }]
    }

    pub fn kubeconfig(&self) -> Kubeconfig {
        let config = Kubeconfig::new().cluster("relayed", self.relay.entry(&self.namespace.cluster));
        let config = self.plugins.iter().fold(config, |all, plugin| all.user(&plugin.name, plugin.user()));
        // These make the published file several pages long, so that a full volume can stop it halfway.
        let config = (0..200).fold(config.current(CONTEXTS[0]), |all, index| {
            all.context_of(&format!("unused-{index}"), "relayed", &self.plugins[2].name)
        });
        CONTEXTS.iter().fold(config, |all, context| {
            let user = &self.plugin_of(context, self.swaps.now()).name;
            all.context_of(context, "relayed", user).namespace(&self.namespace.name)
        })
    }

    /// A token, and in every context a proxied request and a tunnel to each pod, all asked for at once.
    pub fn new_work_succeeds(&self) -> bool {
        thread::scope(|scope| {
            let mut work = vec![scope.spawn(|| credentials::ask_for_token(self))];
            for context in CONTEXTS {
                work.push(scope.spawn(move || credentials::ask_who_am_i(self, context)));
                work.extend(PODS.map(|pod| scope.spawn(move || traffic::reaches(self, context, pod))));
            }
            work.into_iter().all(|work| work.join().unwrap())
        })
    }

    /// Records a broken promise. The run goes on, so that one finding does not hide the next.
    pub fn violation(&self, text: String) {
        let mut violations = self.violations.lock();
        if violations.iter().filter(|earlier| earlier.get(..20) == text.get(..20)).count() < 5 {
            println!("VIOLATION: {text:.600}");
        }
        violations.push(text);
    }

    pub fn is_running(&self) -> bool {
        !self.stopped.load(SeqCst)
    }

    /// Ten times a second, until the load stops.
    pub fn repeat<T>(&self, mut work: impl FnMut() -> T) {
        while self.is_running() {
            work();
            thread::sleep(Duration::from_millis(100));
        }
    }

    /// Stops the load even when the test panics.
    pub fn stop_on_drop(&self) -> impl Drop {
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, SeqCst);
            }
        }
        Stop(&self.stopped)
    }
}
