//! Reading the variables that launchers set.

use std::str::FromStr;
use std::time::Duration;

use strex_device::Result;

use crate::invalid;

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Each launcher's variables for the rank, the size and the rank on this machine. One launcher may run
/// inside a later one, as torchrun does under `srun`, so the first that is set counts.
const LAUNCHERS: [[&str; 3]; 4] = [
    ["RANK", "WORLD_SIZE", "LOCAL_RANK"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"],
    // A batch script has `SLURM_NTASKS` too, though it is one process. Only `srun` sets this size.
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"],
];

/// torchrun's default.
const MASTER_PORT: u16 = 29500;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Launch {
    pub(super) rank: usize,
    pub(super) size: usize,
    pub(super) local_rank: usize,
    /// Whether a launcher that MPI works with started exactly these processes.
    pub(super) has_mpi: bool,
    /// The host and the port at which the first process hands out an id.
    pub(super) master: Option<(String, u16)>,
}

fn number<T: FromStr>(variables: Variables<'_>, name: &str, what: &str) -> Result<Option<T>> {
    let parse = |text: String| {
        text.parse().map_err(|_| invalid(format_args!("{name} is {text:?}, which is not {what}")))
    };
    variables(name).map(parse).transpose()
}

impl Launch {
    pub(super) fn new(rank: usize, size: usize) -> Self {
        Self { rank, size, local_rank: rank, has_mpi: false, master: None }
    }

    pub(super) fn read(variables: Variables<'_>) -> Result<Self> {
        let count = |name| number::<usize>(variables, name, "a whole number");
        let mut found = Vec::new();
        for (index, [rank, size, local]) in LAUNCHERS.into_iter().enumerate() {
            match (count(size)?, variables(size).map(|_| count(rank)).transpose()?.flatten()) {
                (Some(many), Some(own)) if own < many => found.push((index, (own, many), local)),
                (Some(many), Some(own)) => {
                    return Err(invalid(format_args!(
                        "{rank} is {own}, but {size} is only {many}"
                    )));
                }
                // An MPI launcher may be wrapped in a script that sets torchrun's size and no rank.
                (Some(_), None) if index == 0 => {}
                (Some(_), None) => {
                    return Err(invalid(format_args!("{size} is set, but not {rank}")));
                }
                (None, _) => {}
            }
        }
        let Some(&(_, place @ (rank, size), _)) = found.first() else {
            return match count("WORLD_SIZE")? {
                Some(2..) => Err(invalid("WORLD_SIZE is set, but not RANK")),
                _ => Ok(Self::new(0, 1)),
            };
        };
        found.retain(|launcher| launcher.1 == place);
        let local_rank =
            found.iter().find_map(|launcher| count(launcher.2).transpose()).transpose()?;
        let has_mpi = found.iter().any(|launcher| launcher.0 > 0);
        let master = variables("MASTER_ADDR").map(|host| Ok((host, port(variables)?))).transpose();
        Ok(Self { rank, size, local_rank: local_rank.unwrap_or(rank), has_mpi, master: master? })
    }
}

/// torchrun itself listens on `MASTER_PORT`, so the default is the next one.
fn port(variables: Variables<'_>) -> Result<u16> {
    let read = |name| number::<std::num::NonZeroU16>(variables, name, "a port");
    if let Some(own) = read("STREX_RENDEZVOUS_PORT")? {
        return Ok(own.get());
    }
    let next = read("MASTER_PORT")?.map_or(MASTER_PORT, |port| port.get()).checked_add(1);
    next.ok_or_else(|| invalid("there is no port after MASTER_PORT; set STREX_RENDEZVOUS_PORT"))
}

pub(super) fn timeout(variables: Variables<'_>) -> Result<Option<Duration>> {
    const NAME: &str = "STREX_COLLECTIVE_TIMEOUT";
    let read = |text: String| {
        let seconds = text.trim_end_matches(['s', 'S']).trim_end().parse::<f64>().ok();
        let wrong =
            || invalid(format_args!("{NAME} is {text:?}; give a number of seconds above 0"));
        let seconds = seconds.filter(|&seconds| seconds > 0.0).ok_or_else(wrong)?;
        Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    };
    variables(NAME).map(read).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(list: &str) -> impl Fn(&str) -> Option<String> {
        move |name| {
            list.split(';').find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.into()))
        }
    }

    fn place(list: &str) -> (usize, usize, usize, bool) {
        let Launch { rank, size, local_rank, has_mpi, .. } = Launch::read(&set(list)).unwrap();
        (rank, size, local_rank, has_mpi)
    }

    #[test]
    fn each_launchers_variables_give_the_place() {
        let srun = "SLURM_PROCID=5;SLURM_STEP_NUM_TASKS=8;SLURM_LOCALID=1";
        let open_mpi = "OMPI_COMM_WORLD_RANK=3;OMPI_COMM_WORLD_SIZE=4;OMPI_COMM_WORLD_LOCAL_RANK=1";
        for (list, wanted) in [
            ("", (0, 1, 0, false)),
            ("RANK=high", (0, 1, 0, false)),
            ("SLURM_PROCID=0;SLURM_NTASKS=8", (0, 1, 0, false)),
            ("RANK=2;WORLD_SIZE=4;LOCAL_RANK=0", (2, 4, 0, false)),
            ("PMI_RANK=1;PMI_SIZE=2", (1, 2, 1, true)),
            (open_mpi, (3, 4, 1, true)),
            (srun, (5, 8, 1, true)),
            (&format!("{srun};WORLD_SIZE=8"), (5, 8, 1, true)),
            (&format!("{srun};PMI_RANK=5;PMI_SIZE=8"), (5, 8, 1, true)),
            (&format!("{srun};RANK=5;WORLD_SIZE=8"), (5, 8, 1, true)),
            (&format!("{srun};RANK=22;WORLD_SIZE=32;LOCAL_RANK=2"), (22, 32, 2, false)),
        ] {
            assert_eq!(place(list), wanted, "{list}");
        }
    }

    #[test]
    fn the_id_is_handed_out_beside_torchruns_own_port() {
        let port = |more| {
            let list = format!("RANK=0;WORLD_SIZE=2;MASTER_ADDR=node;{more}");
            Launch::read(&set(&list)).unwrap().master.unwrap().1
        };
        assert_eq!(["", "MASTER_PORT=4000", "STREX_RENDEZVOUS_PORT=7"].map(port), [29501, 4001, 7]);
    }

    #[test]
    fn a_bad_variable_is_named() {
        for (list, cause) in [
            ("RANK=one;WORLD_SIZE=2", "RANK is \"one\", which is not a whole number"),
            ("RANK=2;WORLD_SIZE=2", "RANK is 2, but WORLD_SIZE is only 2"),
            ("WORLD_SIZE=2", "WORLD_SIZE is set, but not RANK"),
            ("PMI_SIZE=2", "PMI_SIZE is set, but not PMI_RANK"),
            ("RANK=0;WORLD_SIZE=2;MASTER_ADDR=a;MASTER_PORT=0", "MASTER_PORT is \"0\""),
            ("RANK=0;WORLD_SIZE=2;MASTER_ADDR=a;MASTER_PORT=65535", "STREX_RENDEZVOUS_PORT"),
        ] {
            let error = Launch::read(&set(list)).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_timeout_is_seconds_as_people_write_them() {
        let read = |text| timeout(&set(&format!("STREX_COLLECTIVE_TIMEOUT={text}")));
        for text in ["1.5", "1.5s", "1.5 S"] {
            assert_eq!(read(text).unwrap(), Some(Duration::from_millis(1500)));
        }
        assert_eq!(read("inf").unwrap(), Some(Duration::MAX));
        for text in ["0", "-1", "nan", "5ms", "2m"] {
            assert!(read(text).unwrap_err().to_string().contains("a number of seconds"), "{text}");
        }
    }
}
