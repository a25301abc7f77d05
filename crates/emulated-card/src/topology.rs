//! The files in which the driver describes the machine, as they would be under [`SYSFS`].
//!
//! Node 0 is the CPU, and each card is a node after it. The cards are all linked to each other.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::settings::Settings;

pub(crate) const SYSFS: &str = "/sys/devices/virtual/kfd/kfd/topology";

/// The first card's id in ioctls. The other cards count on from it.
pub(crate) const FIRST_GPU_ID: u32 = 1000;

/// The number in the first card's `/dev/dri/renderD…`.
pub(crate) const FIRST_RENDER_NODE: usize = 128;

/// Each card's memory. It is the host's, and is taken only when it is touched.
pub(crate) const CARD_BYTES: u64 = 8 << 30;

/// A workgroup's shared memory, which AMD calls the local data share.
pub(crate) const LDS_BYTES: u32 = 64 << 10;

const COMPUTE_UNITS: u64 = 8;
const SIMDS_PER_UNIT: u64 = 4;
const AMD_PCI_VENDOR: u64 = 0x1002;
const CAN_WATCH_ADDRESSES: u64 = 0x80;
const HAS_AQL_DOORBELLS: u64 = 0x2000;
const SYSTEM_HEAP: u64 = 0;
const PUBLIC_CARD_HEAP: u64 = 1;
const CARD_DATA_CACHE: u64 = 0b1001;

/// A kind of link between nodes, with its cost.
type Link = [(&'static str, u64); 2];
const PCIE: Link = [("type", 2), ("weight", 20)];
const XGMI: Link = [("type", 11), ("weight", 15)];

/// Each file's path, with its text.
#[derive(Default, Hash)]
pub(crate) struct Topology(BTreeMap<String, String>);

impl Topology {
    pub(crate) fn new(settings: &Settings) -> Self {
        let mut files = Self::default();
        let cards = settings.cards as u64;
        files.0.insert("generation_id".into(), "1\n".into());
        let platform = [("platform_oem", 0), ("platform_id", 0), ("platform_rev", 0)];
        files.put("system_properties".into(), &platform);
        files.add_cpu(cards);
        for node in 1..=cards {
            files.add_card(node, settings);
            files.add_link((0, node), node - 1, PCIE);
            files.add_link((node, 0), 0, PCIE);
            for (index, peer) in (1..).zip((1..=cards).filter(|&peer| peer != node)) {
                files.add_link((node, peer), index, XGMI);
            }
        }
        files
    }

    /// Writes the files to a folder in `parent` that is named after their content, unless it is
    /// there. Processes that start together each write a draft, and the first to rename it wins.
    pub(crate) fn write(&self, parent: &Path) -> io::Result<PathBuf> {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        let folder = parent.join(format!("{:016x}", hasher.finish()));
        if folder.exists() {
            return Ok(folder);
        }
        let draft = folder.with_extension(std::process::id().to_string());
        for (name, text) in &self.0 {
            let path = draft.join(name);
            fs::create_dir_all(path.parent().unwrap_or(&draft))?;
            fs::write(path, text)?;
        }
        match fs::rename(&draft, &folder) {
            Err(_) if folder.exists() => fs::remove_dir_all(draft)?,
            outcome => outcome?,
        }
        Ok(folder)
    }

    fn put(&mut self, path: String, properties: &[(&str, u64)]) {
        let lines = properties.iter().map(|(name, value)| format!("{name} {value}\n"));
        self.0.entry(path).or_default().extend(lines);
    }

    fn add_node(&mut self, node: u64, id: u64, (heap, bytes): (u64, u64), links: u64) {
        self.0.insert(format!("nodes/{node}/gpu_id"), format!("{id}\n"));
        let counts = [("mem_banks_count", 1), ("io_links_count", links), ("p2p_links_count", 0)];
        self.put(format!("nodes/{node}/properties"), &counts);
        let memory =
            [("heap_type", heap), ("size_in_bytes", bytes), ("width", 64), ("mem_clk_max", 1300)];
        self.put(format!("nodes/{node}/mem_banks/0/properties"), &memory);
    }

    fn add_cpu(&mut self, cards: u64) {
        self.add_node(0, 0, (SYSTEM_HEAP, 16 << 30), cards);
        let properties = [
            ("cpu_cores_count", std::thread::available_parallelism().map_or(1, usize::from) as u64),
            ("cpu_core_id_base", 0),
            ("simd_count", 0),
            ("caches_count", 0),
            ("max_engine_clk_ccompute", 2000),
        ];
        self.put("nodes/0/properties".into(), &properties);
    }

    fn add_card(&mut self, node: u64, settings: &Settings) {
        let (card, cards) = (node - 1, settings.cards as u64);
        self.add_node(node, u64::from(FIRST_GPU_ID) + card, (PUBLIC_CARD_HEAP, CARD_BYTES), cards);
        let first_simd = 0x8000_0000 + node * 0x1000;
        let cache_kibibytes = [32, 4096];
        let properties = [
            ("vendor_id", AMD_PCI_VENDOR),
            ("device_id", settings.target.pci_device),
            ("gfx_target_version", settings.target.version),
            ("domain", 0),
            ("location_id", node << 8), // The PCI bus.
            ("unique_id", 0x5eed_0000 + node),
            ("hive_id", u64::from(cards > 1)),
            ("drm_render_minor", FIRST_RENDER_NODE as u64 + card),
            ("capability", CAN_WATCH_ADDRESSES | HAS_AQL_DOORBELLS),
            ("fw_version", 150),
            ("sdma_fw_version", 19),
            ("cpu_cores_count", 0),
            ("num_xcc", 1),
            ("array_count", 1),
            ("simd_arrays_per_engine", 1),
            ("cu_per_simd_array", COMPUTE_UNITS),
            ("simd_per_cu", SIMDS_PER_UNIT),
            ("simd_count", COMPUTE_UNITS * SIMDS_PER_UNIT),
            ("simd_id_base", first_simd),
            ("max_waves_per_simd", 8),
            ("max_slots_scratch_cu", 32),
            ("wave_front_size", 64),
            ("lds_size_in_kb", u64::from(LDS_BYTES >> 10)),
            ("local_mem_size", 0),
            ("caches_count", cache_kibibytes.len() as u64),
            ("max_engine_clk_fcompute", 2100),
            ("num_cp_queues", 24),
            ("num_sdma_engines", 2),
            ("num_sdma_xgmi_engines", 2),
            ("num_sdma_queues_per_engine", 8),
        ];
        self.put(format!("nodes/{node}/properties"), &properties);
        for (index, size) in (0..).zip(cache_kibibytes) {
            let cache = [
                ("processor_id_low", first_simd),
                ("level", index + 1),
                ("size", size),
                ("cache_line_size", 128),
                ("type", CARD_DATA_CACHE),
            ];
            self.put(format!("nodes/{node}/caches/{index}/properties"), &cache);
        }
    }

    fn add_link(&mut self, (from, to): (u64, u64), index: u64, kind: Link) {
        let properties = [
            ("node_from", from),
            ("node_to", to),
            ("min_bandwidth", 312),
            ("max_bandwidth", 64000),
            ("flags", 1), // Enabled.
        ];
        let path = format!("nodes/{from}/io_links/{index}/properties");
        self.put(path, &[&kind[..], &properties].concat());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_node_links_to_every_other_and_each_machine_has_its_own_folder() {
        let parent = tempfile::tempdir().unwrap();
        for cards in [1, 8, 8] {
            let settings = Settings { cards, ..Settings::parse(|_| None).unwrap() };
            let nodes = Topology::new(&settings).write(parent.path()).unwrap().join("nodes");
            assert_eq!(nodes.read_dir().unwrap().count(), cards + 1);
            for node in 0..=cards {
                let read = |name: &str| fs::read_to_string(nodes.join(format!("{node}/{name}")));
                assert!(read("properties").unwrap().contains(&format!("io_links_count {cards}\n")));
                for (index, peer) in (0..=cards).filter(|&peer| peer != node).enumerate() {
                    let link = read(&format!("io_links/{index}/properties")).unwrap();
                    assert!(
                        link.contains(&format!("node_from {node}\nnode_to {peer}\n")),
                        "{link}"
                    );
                }
            }
        }
        assert_eq!(parent.path().read_dir().unwrap().count(), 2);
    }
}
