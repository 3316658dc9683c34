//! `node.sh`: hooks, drains, blobs and host keys on the server.

use std::{fs, io::Write, os::unix::fs::PermissionsExt, process::Stdio};

use super::Node;
use crate::support::{process::Signal, *};

#[tokio::test]
async fn the_hook_gets_its_blob_cluster_and_environment_as_they_were_sent() {
    let node = Node::with_hook(
        r#"cp -p "$0.blob" blob; printf '%s|' "$@" >arguments; env | grep ^BIGFLEET_ | sort >environment"#,
    )
    .await;
    let Node {
        provider,
        id,
        folder,
        ..
    } = &node;
    let blob = (0..=255).cycle().take(1 << 20).collect::<Vec<u8>>();
    let cluster = format!(
        "-x '\"; touch {0}; $(touch {0}) `a` \\ *\né",
        folder.path("injected")
    );
    provider
        .call(id, configure_with(&cluster, &blob))
        .await
        .unwrap();
    let server = server_of(&provider.reaches(id, Configured).await);

    assert!(fs::read(folder.path("blob")).unwrap() == blob);
    assert_eq!(
        fs::metadata(folder.path("blob"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    assert_eq!(folder.read("arguments"), format!("{cluster}|"));
    let labels = "kubernetes.io/arch=amd64,kubernetes.io/os=linux,node.kubernetes.io/instance-type=b2-15,\
                  topology.kubernetes.io/region=GRA11,topology.kubernetes.io/zone=GRA11";
    let environment = format!(
        "BIGFLEET_FLAVOR=b2-15\nBIGFLEET_LABELS={labels}\nBIGFLEET_MACHINE_ID={id}\nBIGFLEET_SERVER_ID={server}\nBIGFLEET_ZONE=GRA11\n"
    );
    assert_eq!(folder.read("environment"), environment);
    assert!(node.blob_left().is_none() && !fs::exists(folder.path("injected")).unwrap());
}

#[tokio::test]
async fn a_failed_hook_gives_its_status_and_last_lines_without_its_blob() {
    let node = Node::with_hook(
        r#"seq 5000; cat "$0.blob"; printf '\033[31mno route to the API server\n' >&2; exit 127"#,
    )
    .await;
    let error = node
        .provider
        .fails(
            &node.id,
            configure_with("prod", b"token: s3cr3t-of-the-cluster\n"),
        )
        .await;
    assert_has(
        &error,
        &[
            "the hook exited with status 127",
            "5000 | [redacted] | no route to the API server",
        ],
    );
    assert!(node.blob_left().is_none());
    let everything = [
        error,
        node.provider.log(),
        node.provider.describe(&node.id).await.to_string(),
    ]
    .concat();
    assert!(!everything.contains("s3cr3t") && !everything.contains('\x1b'));
}

#[tokio::test]
async fn a_hook_and_a_drain_outlive_their_worker_and_run_once() {
    let mut node = Node::with_hook(
        "sleep 60 >/dev/null 2>&1 & echo $! >daemon; until [ -e go ]; do sleep 0.05; done",
    )
    .await;
    node.provider.send(&node.id, CallKind::Configure).await;
    until("the hook to start", async || {
        node.folder.read("daemon").ends_with('\n')
    })
    .await;
    node.provider.restart(Signal::KILL, "").await;
    node.provider
        .waits_on(&node.id, "the hook is running")
        .await;
    node.folder.write("go", "");
    node.provider.reaches(&node.id, Configured).await;
    assert_eq!(node.folder.read("runs"), "run\n");
    kill(&node.folder.read("daemon"));

    node.folder.write(
        "kubectl.sh",
        r#"[ "$1" != drain ] || until [ -e empty ]; do sleep 0.05; done"#,
    );
    node.provider.send(&node.id, CallKind::Drain).await;
    until("the drain to start", async || {
        node.folder.read("kubectl.log").contains("drain")
    })
    .await;
    node.provider.restart(Signal::KILL, "").await;
    node.provider
        .waits_on(&node.id, "kubectl drain is running")
        .await;
    node.folder.write("empty", "");
    node.provider.reaches(&node.id, Idle).await;
    let id = &node.id;
    let calls = |grace| {
        format!(
            "cordon {id}\ndrain {id} --ignore-daemonsets --delete-emptydir-data --grace-period={grace}\n"
        )
    };
    let (eviction, check_before_reset) = (calls(10), calls(-1));
    assert_eq!(
        node.folder.read("kubectl.log"),
        eviction + &check_before_reset
    );
}

/// For a process that a test's hook started.
fn kill(pid: &str) {
    rustix::process::kill_process(
        rustix::process::Pid::from_raw(pid.trim().parse().unwrap()).unwrap(),
        Signal::KILL,
    )
    .unwrap();
}

#[tokio::test]
async fn a_hook_that_is_cut_off_is_never_run_again() {
    // Its parent is timeout, whose own is the shell that would have written the exit status.
    let node = Node::with_hook(
        "cut -d' ' -f4 /proc/$PPID/stat >shell; until [ -e go ] || [ ! -d \"$PWD\" ]; do sleep 0.05; done",
    )
    .await;
    node.provider.send(&node.id, CallKind::Configure).await;
    until("the hook to start", async || {
        node.folder.read("shell").ends_with('\n')
    })
    .await;
    kill(&node.folder.read("shell"));
    assert_has(
        &node.provider.reaches(&node.id, Failed).await.last_error,
        &["was cut off", "[hook-interrupted: "],
    );
    assert!(node.blob_left().is_none());
    node.folder.write("go", "");
    assert_eq!(node.folder.read("runs"), "run\n");
}

#[tokio::test]
async fn a_second_life_is_reset_and_uncordoned_under_the_nodes_real_name() {
    let node = Node::with_hook("").await;
    let Node {
        provider,
        id,
        folder,
        ..
    } = &node;
    folder.script("bin/hostname", &format!("echo {id}.novalocal"));
    folder.write(
        "kubectl.sh",
        r#"case $2 in *.novalocal) ;; *) echo "node not found" >&2; exit 1 ;; esac"#,
    );
    folder.script(
        "my image/it's $(hook).reset",
        &format!("echo \"reset $1\" >>{}", folder.path("runs")),
    );
    provider
        .drive(
            id,
            &[CallKind::Configure, CallKind::Drain, CallKind::Configure],
        )
        .await;
    assert_eq!(folder.read("runs"), "run\nreset prod\nrun\n");
    assert!(
        folder
            .read("kubectl.log")
            .ends_with(&format!("uncordon {id}.novalocal\n"))
    );

    folder.write("kubectl.sh", "echo 'error: node not found' >&2; exit 1");
    assert_has(
        &provider.fails(id, request(CallKind::Drain)).await,
        &["kubectl cordon exited with status 1: error: node not found"],
    );
    assert_eq!(node.simulator.live().len(), 1);
}

/// A hook outlives its test, so it also ends when its folder goes.
const WAIT_FOR_GO: &str = r#"until [ -e go ] || [ ! -d "$PWD" ]; do sleep 0.05; done"#;

#[tokio::test]
async fn an_operation_keeps_the_hook_and_the_readiness_that_it_began_with() {
    let mut node = Node::with_hook(WAIT_FOR_GO).await;
    node.provider.send(&node.id, CallKind::Configure).await;
    node.provider
        .waits_on(&node.id, "the hook is running")
        .await;
    let other = node.folder.script(
        "other-hook",
        &format!("echo other >>{}", node.folder.path("runs")),
    );
    node.provider
        .restart(
            Signal::KILL,
            &format!("--bootstrap-hook={other} --readiness=auto"),
        )
        .await;
    node.folder.write("go", "");
    node.provider.reaches(&node.id, Configured).await;
    assert_eq!(node.folder.read("runs"), "run\n");
}

#[tokio::test]
async fn a_reset_that_was_seen_running_is_waited_for_though_ssh_fails() {
    let node = Node::with_hook("").await;
    let Node {
        provider,
        id,
        folder,
        simulator,
    } = &node;
    folder.script(
        "my image/it's $(hook).reset",
        &format!("cd {}; {WAIT_FOR_GO}; echo reset >>runs", folder.path("")),
    );
    provider.drive(id, &[CallKind::Configure]).await;
    provider.send(id, CallKind::Drain).await;
    provider.waits_on(id, "the reset hook is running").await;
    simulator.cloud().boot_time = FOREVER;
    simulator.cloud().servers[0].guest.halt();
    // Well past the time for which a server that never answers is tried.
    until("it to have been at that step for long", async || {
        let described = provider.describe(id).await;
        let position = &described["operations"][2]["position"];
        assert_eq!(described["machine"]["state"], "DRAINING");
        position["waiting"]["code"] == "ssh-unreachable"
            && described["now"].as_u64() > position["since"].as_u64().map(|at| at + 4000)
    })
    .await;
    simulator.cloud().boot_time = std::time::Duration::ZERO;
    folder.write("go", "");
    provider.reaches(id, Idle).await;
    assert_eq!(folder.read("runs"), "run\nreset\n");
}

/// `node.sh` itself, on this machine.
fn node_sh(arguments: &[&str]) -> std::process::Child {
    let mut command = std::process::Command::new("sh");
    command
        .args([
            "-c",
            include_str!("../../../src/activities/ssh/node.sh"),
            "bigfleet",
        ])
        .args(arguments);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

fn start_job(folder: &Folder, name: &str, script: &str) -> String {
    let job = folder.path(&format!("hook.jobs/{name}"));
    let script = format!("cd {}; {script}", folder.path(""));
    let printed = node_sh(&["start", &job, "60", "", "", "0", "", "sh", "-c", &script])
        .wait_with_output()
        .unwrap();
    String::from_utf8(printed.stdout)
        .unwrap()
        .lines()
        .last()
        .unwrap()
        .replace("bigfleet-state ", "")
}

#[tokio::test]
async fn a_server_runs_one_job_at_a_time_and_keeps_only_its_latest() {
    let folder = Folder::new();
    assert_eq!(
        start_job(
            &folder,
            "reset",
            &format!("{WAIT_FOR_GO}; echo reset >>runs")
        ),
        "running"
    );
    assert_eq!(start_job(&folder, "hook", "echo hook >>runs"), "queued");
    folder.write("go", "");
    until("its turn", async || {
        start_job(&folder, "hook", "echo hook >>runs") == "exited 0"
    })
    .await;
    assert_eq!(folder.read("runs"), "reset\nhook\n");

    for job in 0..25 {
        until("a job", async || {
            start_job(&folder, &job.to_string(), "true") == "exited 0"
        })
        .await;
    }
    let kept = fs::read_dir(folder.path("hook.jobs"))
        .unwrap()
        .flatten()
        .filter(|entry| entry.path().is_dir());
    assert_eq!(kept.count(), 20);
}

#[tokio::test]
async fn no_part_of_a_blob_stays_on_a_server_however_its_session_ends() {
    let folder = Folder::new();
    for is_killed in [false, true] {
        let job = folder.path("hook.jobs/hook");
        let blob = folder.path("hook.blob");
        let token = folder.path("hook.token");
        let mut session = node_sh(&["start", &job, "60", "", &blob, "9999999", &token, "true"]);
        // More than a pipe holds, so it has been receiving.
        session
            .stdin
            .as_mut()
            .unwrap()
            .write_all("secret\n".repeat(100_000).as_bytes())
            .unwrap();
        drop(session.stderr.take());
        if is_killed {
            session.kill().unwrap();
        }
        assert!(!session.wait().unwrap().success());
        assert!(!folder.all_text().contains("secret"));
    }
}

#[tokio::test]
async fn sshd_shows_a_key_that_the_server_made_and_keeps_it_through_a_restart() {
    let Node {
        provider,
        id,
        simulator,
        folder: _folder,
    } = Node::with_hook("").await;
    let (given, files) = {
        let guest = &simulator.cloud().servers[0].guest;
        (
            guest
                .given_key()
                .unwrap()
                .public_key()
                .to_openssh()
                .unwrap(),
            guest.sshd_folder.clone().unwrap(),
        )
    };
    let shown = || {
        let port = provider
            .launch
            .flags
            .iter()
            .find_map(|flag| flag.strip_prefix("--ssh-port="))
            .unwrap();
        let scan = std::process::Command::new("ssh-keyscan")
            .args(["-t", "ed25519", "-p", port, "127.79.0.1"])
            .output();
        String::from_utf8(scan.unwrap().stdout).unwrap()
    };
    assert_has(&shown(), &[files.read("host-key.pub").trim()]);
    assert!(!shown().contains(given.trim()));
    simulator.cloud().servers[0].guest.halt();
    provider.drive(&id, &[CallKind::Configure]).await;
}

#[tokio::test]
async fn the_blob_of_a_hook_that_ran_out_of_time_goes_too() {
    let folder = Folder::new();
    let job = folder.path("hook.jobs/hook");
    let blob = folder.path("hook.blob");
    let hook = format!(
        "mkdir {0} && cp {blob} {0} && exec sleep 60",
        folder.path("hook.scratch.1")
    );
    let mut session = node_sh(&["start", &job, "1", "", &blob, "6", "", "sh", "-c", &hook]);
    session.stdin.take().unwrap().write_all(b"secret").unwrap();
    session.wait().unwrap();
    until("the hook to be stopped", async || {
        folder.read("hook.jobs/hook/exit") == "124\n"
    })
    .await;
    assert!(!folder.all_text().contains("secret"));
}

#[tokio::test]
async fn the_blob_of_a_hook_that_a_reboot_cut_off_goes_when_that_is_noticed() {
    let folder = Folder::new();
    for (name, text) in [
        ("hook.jobs/hook/started", ""),
        ("hook.jobs/hook/lock", ""),
        ("hook.blob", "secret"),
    ] {
        folder.write(name, text);
    }
    node_sh(&["poll", &folder.path("hook.jobs/hook")])
        .wait()
        .unwrap();
    assert!(!folder.all_text().contains("secret"));
}
