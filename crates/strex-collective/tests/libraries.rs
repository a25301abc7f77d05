//! The declarations against the vendors' headers and libraries, and jobs under real MPI launchers.
//! `ci/libraries.sh` runs these.

#[allow(dead_code)]
#[path = "../src/mpi/sys.rs"]
mod mpi;
#[allow(dead_code)]
#[path = "../src/nccl/sys.rs"]
mod nccl;
#[path = "it/random.rs"]
mod random;
#[allow(dead_code)]
#[path = "../../strex-driver/tests/vendor/support.rs"]
mod support;

mod headers {
    use std::mem::offset_of;
    use std::path::Path;

    use strex_driver::Declaration;

    use crate::nccl::{Calls, Config, Version};
    use crate::support::{
        assert_listed, check_declarations, empty_headers, exports, values, vendor,
    };
    use crate::{mpi, nccl};

    fn nccl_calls() -> Vec<Declaration> {
        [Version::declarations(), Calls::declarations()].concat()
    }

    fn check_nccl(header: &Path, calls: &[Declaration], mut constants: Vec<(String, i64)>) {
        let others = ["cuda_runtime.h", "cuda_fp16.h", "cuda_bf16.h", "cuda_fp8.h"];
        let empty =
            empty_headers(&[&others[..], &["hip/hip_runtime.h", "hip/hip_fp16.h"]].concat());
        let text = format!(
            "typedef struct Stream *cudaStream_t, *hipStream_t;
            #define __CUDA_BF16_TYPES_EXIST__
            #include {header:?}
            using Comm = ncclComm_t; using UniqueId = ncclUniqueId; using StreamHandle = Stream*;
            static_assert(std::is_same_v<decltype(&{}), const char* (*)(Comm)>);
            #ifdef NCCL_CONFIG_INITIALIZER
            using Config = ncclConfig_t;
            constexpr Config unset = NCCL_CONFIG_INITIALIZER;
            #endif",
            nccl::LAST_ERROR
        );
        constants.push(("sizeof(UniqueId)".into(), size_of::<nccl::UniqueId>() as i64));
        check_declarations(&text, &[empty.path()], calls, &constants)
            .unwrap_or_else(|log| panic!("{log}"));
    }

    fn config() -> Vec<(String, i64)> {
        let ours = Config::NON_BLOCKING;
        let fields = [
            ("size", offset_of!(Config, size), None),
            ("magic", offset_of!(Config, magic), Some(ours.magic.into())),
            ("version", offset_of!(Config, version), None),
            ("blocking", offset_of!(Config, blocking), None),
            ("cgaClusterSize", offset_of!(Config, cluster_size), Some(ours.cluster_size.into())),
            ("minCTAs", offset_of!(Config, least_blocks), Some(ours.least_blocks.into())),
            ("maxCTAs", offset_of!(Config, most_blocks), Some(ours.most_blocks.into())),
            ("netName", offset_of!(Config, network), None),
            ("splitShare", offset_of!(Config, split_share), Some(ours.split_share.into())),
        ];
        let mut checks = vec![("NCCL_VERSION(2, 18, 0)".to_owned(), i64::from(ours.version))];
        for (field, offset, value) in fields {
            checks.push((format!("offsetof(Config, {field})"), offset as i64));
            checks.extend(value.map(|value| (format!("unset.{field}"), value)));
        }
        checks
    }

    #[test]
    #[ignore = "needs NVIDIA's software"]
    fn every_call_constant_and_field_matches_the_oldest_nccl_and_a_recent_one() {
        for version in ["2.18", "2.28"] {
            let folder = vendor(&format!("nccl-{version}/nvidia/nccl"));
            let constants = [values(nccl::CONSTANTS), config()].concat();
            check_nccl(&folder.join("include/nccl.h"), &nccl_calls(), constants);
            let list = exports(&folder.join("lib").join(nccl::NCCL_FILES[0]));
            assert_listed(&list, &nccl_calls());
            assert!(list.contains(nccl::LAST_ERROR));
        }
    }

    /// Debian 13's RCCL is from before non-blocking communicators, so it cannot show those.
    #[test]
    #[ignore = "needs AMD's software"]
    fn every_call_and_constant_that_debians_rccl_has_matches() {
        let header = vendor("rocm-libraries/usr/include/rccl/rccl.h");
        let (mut calls, mut constants) = (nccl_calls(), values(nccl::CONSTANTS));
        if std::fs::read_to_string(&header).unwrap().contains("NCCL_CONFIG_INITIALIZER") {
            constants.extend(config());
        } else {
            calls.retain(|call| call.name != "ncclCommInitRankConfig");
            constants.retain(|constant| constant.0 != "ncclInProgress");
        }
        check_nccl(&header, &calls, constants);
        assert_listed(&std::fs::read_to_string(vendor("rocm-libraries/symbols")).unwrap(), &calls);
    }

    #[test]
    #[ignore = "needs MPI"]
    fn every_call_and_constant_matches_both_mpi_headers() {
        let header = "
            #define OMPI_SKIP_MPICXX
            #define MPICH_SKIP_MPICXX
            #include <mpi.h>
            using Comm = MPI_Comm; using Datatype = MPI_Datatype; using Errhandler = MPI_Errhandler;
            using Op = MPI_Op; using Request = MPI_Request; using Status = MPI_Status;
            using Function = void (*)(void*, void*, int*, MPI_Datatype*);";
        let mut common = values(mpi::CONSTANTS);
        common.push((format!("(MPI_MAX_ERROR_STRING < {})", mpi::LONGEST_ERROR), 1));
        let handles = mpi::HANDLES.map(|(name, _, value)| (name.to_owned(), i64::from(value)));
        for (name, calls, constants) in [
            ("open-mpi", mpi::open_mpi::Calls::declarations(), common.clone()),
            ("mpich", mpi::mpich::Calls::declarations(), [&common[..], &handles].concat()),
        ] {
            check_declarations(header, &[&vendor(name).join("include")], &calls, &constants)
                .unwrap_or_else(|log| panic!("{name}: {log}"));
        }
    }
}

mod jobs {
    use std::ffi::OsString;
    use std::process::Command;
    use std::time::Duration;

    use standin_kit::{Standins, Vendor};
    use strex::{Result, Stream};
    use strex_collective::{Collective, Communicator, Job, Reduction};

    use crate::random;
    use crate::support::vendor;

    const BOTH: [&str; 2] = ["open-mpi", "mpich"];

    /// Set in the ranks of a test.
    const CHILD: &str = "STREX_TEST_IS_RANK";

    /// A job that is still running after this many seconds has hung.
    const PATIENCE: &str = "60";

    struct Ended {
        succeeded: bool,
        output: String,
    }

    impl Ended {
        #[track_caller]
        fn check(&self, succeeds: bool, phrases: &[&str]) {
            let has_all = phrases.iter().all(|phrase| self.output.contains(phrase));
            assert!(self.succeeded == succeeds && has_all, "{}", self.output);
        }
    }

    /// Runs `body` as each rank of a job, which is this test again. A rank prints its error.
    fn launch(
        (launcher, ranks): (&str, usize),
        variables: &[(&str, OsString)],
        body: impl FnOnce(Job) -> Result<()>,
    ) -> Ended {
        if std::env::var_os(CHILD).is_some() {
            let outcome = Job::from_env().and_then(body);
            println!("{outcome:?}");
            std::process::exit(outcome.is_err().into());
        }
        let (mpi, test) = (vendor(launcher), std::thread::current().name().unwrap().to_owned());
        let mut command = Command::new("timeout");
        command.arg(PATIENCE).arg(mpi.join("bin/mpirun"));
        if launcher == "open-mpi" {
            command.args("--allow-run-as-root --oversubscribe --mca pml ob1".split(' '));
            command.args("--mca btl self,tcp --mca btl_tcp_if_include lo".split(' '));
        }
        command.args(["-n", &ranks.to_string()]).arg(std::env::current_exe().unwrap());
        command.args(["--exact", &test, "--ignored", "--nocapture"]);
        command
            .env(CHILD, "1")
            .env("STREX_PLATFORM", "host")
            .env("LD_LIBRARY_PATH", mpi.join("lib"));
        let ended = command
            .env_remove("STREX_COLLECTIVE_TIMEOUT")
            .envs(variables.to_vec())
            .output()
            .unwrap();
        let output = String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned();
        assert_ne!(ended.status.code(), Some(124), "{launcher} hung:\n{output}");
        Ended { succeeded: ended.status.success(), output }
    }

    fn join(job: Job) -> Result<(Communicator, Stream)> {
        let device = strex::open(0)?;
        Ok((job.join(&device)?, device.stream()))
    }

    fn sum(rank: &Communicator, stream: &Stream, len: usize) -> Result<Vec<f32>> {
        let mut x = stream.upload(&vec![1.0f32; len])?;
        rank.queue(stream, Collective::all_reduce_in_place(&mut x, Reduction::Sum))?;
        stream.download(&x)
    }

    fn never() -> ! {
        loop {
            std::thread::park();
        }
    }

    #[test]
    #[ignore = "needs MPI"]
    fn random_groups_match_the_reference_on_three_ranks() {
        for mpi in BOTH {
            let body = |job| {
                random::compare_each(&[join(job)?.0], 0..150);
                Ok(())
            };
            launch((mpi, 3), &[], body).check(true, &["Ok(())"]);
        }
    }

    #[test]
    #[ignore = "needs MPI"]
    fn a_graph_replays_a_long_all_reduce_after_its_communicator_is_dropped() {
        const LEN: usize = 1 << 18;
        let body = |job: Job| {
            let ((rank, stream), (second, _)) = (join(job.clone())?, join(job)?);
            let mut x = stream.upload(&vec![rank.rank() as u32; LEN])?;
            let double =
                || rank.queue(&stream, Collective::all_reduce_in_place(&mut x, Reduction::Sum));
            let (graph, ()) = stream.capture(double)?;
            drop(rank);
            (0..3).try_for_each(|_| stream.replay(&graph))?;
            // Another communicator works beside it, on another stream.
            assert_eq!(sum(&second, &stream.device().new_stream()?, 1)?, [2.0]);
            assert_eq!(stream.download(&x)?, vec![4; LEN]);
            // MPI must still be ended when strex's own exit handler runs first, as it does after NCCL starts.
            strex_platform::process::watch();
            Ok(())
        };
        BOTH.into_iter().for_each(|mpi| launch((mpi, 2), &[], body).check(true, &["Ok(())"]));
    }

    /// The first rank would wait ten minutes, so only the launcher can have ended it.
    #[test]
    #[ignore = "needs MPI"]
    fn a_rank_that_is_killed_or_fails_ends_the_other() {
        let body = |job| {
            let (rank, stream) = join(job)?;
            assert_eq!(sum(&rank, &stream, 1)?, [2.0]);
            if rank.rank() == 0 {
                return sum(&rank, &stream, 1).map(|sum| println!("the impossible sum is {sum:?}"));
            }
            println!("the second rank is going");
            if std::env::var("HOW").unwrap() == "killed" {
                Command::new("sh").args(["-c", "kill -KILL $PPID"]).status().unwrap();
            }
            strex::open(99).map(drop)
        };
        for (mpi, how) in BOTH.into_iter().flat_map(|mpi| [(mpi, "killed"), (mpi, "fails")]) {
            let ended = launch((mpi, 2), &[("HOW", how.into())], body);
            ended.check(false, &["the second rank is going"]);
            assert!(!ended.output.contains("impossible"), "{}", ended.output);
        }
    }

    #[test]
    #[ignore = "needs MPI"]
    fn a_rank_that_stalls_gives_the_other_an_error_and_not_wrong_data() {
        let body = |job: Job| {
            // The first join has time to start MPI, however busy the machine is.
            join(job.clone())?;
            let (rank, stream) = join(job.with_timeout(Duration::from_secs(1)))?;
            if rank.rank() == 0 { sum(&rank, &stream, 4).map(drop) } else { never() }
        };
        let error = "Aborted: rank 0 has stopped in all_reduce(4 × f32, Sum): gave up after 1s";
        BOTH.into_iter().for_each(|mpi| launch((mpi, 2), &[], body).check(false, &[error]));
    }

    #[test]
    #[ignore = "needs MPI"]
    fn a_rank_that_never_joins_gives_the_other_an_error() {
        let body = |job: Job| if job.rank() == 0 { join(job).map(drop) } else { never() };
        for mpi in BOTH {
            let ended = launch((mpi, 2), &[("STREX_COLLECTIVE_TIMEOUT", "0.5".into())], body);
            ended.check(false, &["Aborted: joining as member 0 of 2", "gave up after 500ms"]);
        }
    }

    #[test]
    #[ignore = "needs MPI"]
    fn a_missing_library_and_another_launchers_library_are_named() {
        let with = |folder: OsString| {
            launch(("mpich", 2), &[("STREX_DRIVER_PATH", folder)], |job| join(job).map(drop))
        };
        with(vendor("mpich/bin").into()).check(false, &["Absent", "install Open MPI or MPICH"]);
        with(vendor("open-mpi/lib").into()).check(false, &["BrokenDriver", "makes it rank 0 of 1"]);
    }

    /// The stand-in for NCCL joins no two processes, so each rank goes only as far as its call to it.
    #[test]
    #[ignore = "needs MPI"]
    fn cards_share_nccls_id_through_mpi() {
        let (log, mpi) = (tempfile::NamedTempFile::new().unwrap(), vendor("mpich/lib"));
        let standins = Standins::built().unwrap().only(Vendor::Rocm).folder().unwrap();
        let variables = [
            ("STREX_DRIVER_PATH", std::env::join_paths([standins, mpi]).unwrap()),
            ("STREX_PLATFORM", "rocm".into()),
            ("STANDIN_LOG", log.path().into()),
            ("STANDIN_FAIL", "ncclCommInitRankConfig=2".into()),
        ];
        let body = |job| {
            println!("{}", join(job).unwrap_err());
            Ok(())
        };
        launch(("mpich", 2), &variables, body).check(true, &["ncclCommInitRankConfig failed"]);
        let log = std::fs::read_to_string(log).unwrap();
        let ids = Vec::from_iter(
            log.split(' ').filter(|word| word.starts_with("id=") && word.contains('.')),
        );
        assert!(ids.len() == 2 && ids[0] == ids[1], "{ids:?}");
    }
}
