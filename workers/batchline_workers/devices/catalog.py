"""What is particular to each execution provider."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from batchline_workers.devices import families
from batchline_workers.devices.families import Family

SUFFIX = "ExecutionProvider"


@dataclass(frozen=True)
class Runtime:
    """The vendor's libraries, between the driver and the provider."""

    libraries: tuple[str, ...]
    """As Linux names them, less ".so"."""
    fix: str


@dataclass(frozen=True)
class Provider:
    name: str
    """As `--device` and replies have it."""
    runtime_name: str
    families: tuple[Family, ...] = ()
    """The hardware that it drives, best first."""
    runtimes: Mapping[str, Runtime] = field(default_factory=dict)
    """For each kind of hardware."""
    install: str = "install a build of ONNX Runtime that has it"
    plugin: str = ""
    """The module that ships it, where it is not built into ONNX Runtime."""
    packages: tuple[str, ...] = ()
    """Distributions whose versions change what it compiles."""
    only_by_name: str = ""
    """Why `auto`, `npu` and `gpu` leave it out."""
    static_shapes: bool = False
    """It refuses free dimensions, or stops to compile for each new shape."""
    saves_compiled: bool = False
    """It can write what it compiled as a model of EPContext nodes."""
    narrows_integers: bool = False
    """It drops the upper half of a 64-bit integer."""
    concurrency: int = 1
    behind: str = ""
    """The provider that takes the nodes which this one leaves."""
    kernel_table: str = ""
    """Where it runs a node at a time, or leaves nodes to one that does: whose table has the last word."""
    cycle_options: Mapping[str, str] = field(default_factory=dict)
    """Options that make a profile count each layer's cycles. "{folder}" stands for a scratch folder."""
    needs_cuda: bool = False
    preloads: tuple[str, ...] = ()
    """Optional modules that load its libraries as they are imported."""
    settings: Mapping[str, object] = field(default_factory=dict)
    """Attributes that its SessionOptions must have."""
    options: Mapping[str, str] = field(default_factory=dict)
    rivals: Mapping[str, str] = field(default_factory=dict)
    """A user's option, and the default that can't stand beside it."""
    known_options: frozenset[str] = frozenset()
    """Given where it ignores any other in silence."""
    cache_options: tuple[str, ...] = ()
    """The spellings, newest first, of the option that names the folder of a cache which it keeps unasked, and
    would reuse under another driver."""
    kind_option: str = ""
    """Chooses among CPU, GPU and NPU, where it is built in and so lists no devices."""
    has_emulator: bool = False
    emulator_options: Mapping[str, str] = field(default_factory=dict)
    emulator_variables: Mapping[str, str] = field(default_factory=dict)
    """The environment in which it offers its emulator."""
    hardware_variables: Mapping[str, str] = field(default_factory=dict)
    """The environment that keeps an emulator from posing as the hardware."""

    @property
    def kinds(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(family.kind for family in self.families))

    def families_for(self, requested: str) -> tuple[Family, ...]:
        return tuple(each for each in self.families if requested not in KINDS or each.kind == requested)


KINDS = ("npu", "gpu")
UNNAMED = ("auto", *KINDS)
"""The values of `--device` that leave the provider to us, and so never mean an emulator."""


def short_name(device: str) -> str:
    """What `--device` means by any spelling of a name."""
    name = device.lower().removesuffix(SUFFIX.lower())
    return "directml" if name == "dml" else name


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_QNN_OPTIONS = _words("""
    backend_path backend_type device_id disable_file_mapped_weights dump_json_qnn_graph
    dump_qnn_ep_input_graph dump_qnn_ep_input_graph_dir dump_qnn_ir_dlc dump_qnn_ir_dlc_dir
    enable_block_quant_weight_optimization enable_dx12_shared_memory_allocator enable_framework_op_trace
    enable_htp_cross_device_prepare enable_htp_fp16_clamp_overflow enable_htp_fp16_precision
    enable_htp_graph_splitting enable_htp_monolithic_lstm enable_htp_prepare_and_load enable_htp_prepare_only
    enable_htp_shared_memory_allocator enable_htp_spill_fill_buffer enable_vtcm_backup_buffer_sharing
    framework_op_trace_dir htp_arch htp_bf16_enable htp_context_init_acceleration
    htp_graph_finalization_optimization_mode htp_graph_splitting_num_prepare_threads htp_num_cores
    htp_performance_mode htp_reused_io_limit_mb htp_share_resource_optimization json_qnn_graph_dir
    offload_graph_io_quantization op_packages profiling_file_path profiling_level qnn_context_priority
    qnn_ir_backend_path qnn_saver_path rpc_control_latency skip_backend_op_validation skip_qnn_version_check
    soc_model vtcm_mb
""")
_WEBGPU_OPTIONS = _words("""
    adapterIndex dawnBackendType dawnProcTable defaultBufferCacheMode deviceId enableGraphCapture enableInt64
    enableMatmulFp32Accumulation enablePIXCapture enableRobustness forceCpuNodeNames kvCacheQuantizationBits
    maxNumPendingDispatches maxStorageBufferBindingSize maxStorageBuffersPerShaderStage
    multiRotaryCacheConcatOffset powerPreference preferredLayout preserveDevice queryResolveBufferCacheMode
    sessionBufferPoolGenerations storageBufferCacheMode uniformBufferCacheMode validationMode webgpuDevice
    webgpuInstance
""")
_DIRECTML_OPTIONS = _words("""
    device_filter device_id disable_metacommands enable_graph_capture enable_graph_serialization
    performance_preference
""")
_ONNXRUNTIME_GPU = "replace onnxruntime with 'onnxruntime-gpu[cuda,cudnn]'"
_GPUS = (families.NVIDIA_GPU, families.AMD_GPU, families.INTEL_GPU, families.OTHER_GPU)

CPU = Provider("cpu", f"CPU{SUFFIX}")

PROVIDERS = (
    Provider(
        "cuda",
        f"CUDA{SUFFIX}",
        (families.NVIDIA_GPU,),
        {"gpu": Runtime(("libcuda", "libcudart", "libcublas"), "pip install 'onnxruntime-gpu[cuda,cudnn]'")},
        install=_ONNXRUNTIME_GPU,
        concurrency=2,
        kernel_table=f"CUDA{SUFFIX}",
        needs_cuda=True,
        # TF32 keeps ten bits, and an exhaustive search would stall the first batch of every size.
        options={"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"},
    ),
    Provider(
        "tensorrt",
        f"Tensorrt{SUFFIX}",
        (families.NVIDIA_GPU,),
        {"gpu": Runtime(("libcuda", "libnvinfer"), "install TensorRT 10, as with pip install 'tensorrt<11'")},
        install=_ONNXRUNTIME_GPU,
        packages=("tensorrt",),
        only_by_name="it builds its engines at every start",
        static_shapes=True,
        behind="cuda",
        kernel_table=f"CUDA{SUFFIX}",
        needs_cuda=True,
        preloads=("tensorrt_libs",),
    ),
    Provider(
        "migraphx",
        f"MIGraphX{SUFFIX}",
        (families.AMD_GPU,),
        {"gpu": Runtime(("libamdhip64", "libmigraphx_c"), "install ROCm, with its migraphx package")},
        install="replace onnxruntime with AMD's onnxruntime-migraphx",
        static_shapes=True,
    ),
    Provider(
        "vitisai",
        f"VitisAI{SUFFIX}",
        (families.AMD_NPU,),
        {"npu": Runtime(("libxrt_coreutil",), "install XRT with its amdxdna plugin")},
        install="install Batchline in the environment of AMD's Ryzen AI Software",
        packages=("onnxruntime-vitisai", "voe"),
        static_shapes=True,
        saves_compiled=True,
        cache_options=("cache_dir", "cacheDir"),
    ),
    Provider(
        "qnn",
        f"QNN{SUFFIX}",
        (families.QUALCOMM_NPU,),
        {"npu": Runtime(("libcdsprpc",), "install Qualcomm's FastRPC libraries")},
        install="pip install 'batchline[qnn]'",
        plugin="onnxruntime_qnn",
        narrows_integers=True,
        static_shapes=True,
        saves_compiled=True,
        options={"backend_type": "htp", "offload_graph_io_quantization": "0"},
        rivals={"backend_path": "backend_type"},
        known_options=_QNN_OPTIONS,
        # It needs the file, but also puts its rows in the runtime's record, where they name their partition.
        cycle_options={"profiling_level": "detailed", "profiling_file_path": "{folder}/cycles.csv"},
        has_emulator=True,
        # With no chip named, the emulator has too little memory to compile a transformer.
        emulator_options={"soc_model": "60", "htp_arch": "73"},
    ),
    Provider(
        "openvino",
        f"OpenVINO{SUFFIX}",
        (families.INTEL_NPU, families.INTEL_GPU),
        {
            "npu": Runtime(("libze_loader", "libze_intel_npu"), "install Intel's linux-npu-driver"),
            "gpu": Runtime(("libOpenCL", "libigdrcl"), "install intel-opencl-icd"),
        },
        install="pip install 'batchline[openvino]'",
        plugin="onnxruntime_ep_openvino",
        static_shapes=True,
        saves_compiled=True,
        kind_option="device_type",
        has_emulator=True,
    ),
    Provider(
        "directml",
        f"Dml{SUFFIX}",
        _GPUS,
        install="on Windows, replace onnxruntime with onnxruntime-directml",
        # It needs sequential execution too, which is the default, and allows one run at a time.
        settings={"enable_mem_pattern": False},
        known_options=_DIRECTML_OPTIONS,
        kernel_table=f"Dml{SUFFIX}",
    ),
    Provider(
        "webgpu",
        f"WebGpu{SUFFIX}",
        _GPUS,
        {"gpu": Runtime(("libvulkan",), "install Vulkan's loader, and the GPU's Vulkan driver")},
        install="pip install 'batchline[webgpu]'",
        plugin="onnxruntime_ep_webgpu",
        known_options=_WEBGPU_OPTIONS,
        kernel_table=f"WebGpu{SUFFIX}",
        has_emulator=True,
        emulator_variables={"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"},
        # It takes whichever adapter Vulkan offers, whatever device it has listed.
        hardware_variables={"VK_LOADER_DRIVERS_DISABLE": "*lvp*,*swiftshader*"},
    ),
)
"""Best first."""
