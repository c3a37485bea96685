# An AMD DPU. BASE_IMAGE must hold VART, with its Python modules.
services:
  batchline:
    devices: ["${DPU_DEVICE:-/dev/dri/renderD128}"]
    group_add: ["${DEVICE_GROUP:?set DEVICE_GROUP to the number of the group that owns the device}"]
    volumes:
      - type: bind
        source: ${XCLBIN:?set XCLBIN to the absolute path of the xclbin}
        target: /firmware/dpu.xclbin
        read_only: true
        bind: {create_host_path: false}
    environment:
      BATCHLINE_DEVICE: dpu
      XLNX_VART_FIRMWARE: /firmware/dpu.xclbin
