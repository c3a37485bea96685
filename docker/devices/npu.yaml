# An Intel NPU or a Ryzen AI NPU. BASE_IMAGE must hold the vendor's user-space driver.
services:
  batchline:
    devices: [/dev/accel/accel0]
    group_add: ["${DEVICE_GROUP:?set DEVICE_GROUP to the output of stat -c %g /dev/accel/accel0}"]
    # Ryzen AI's runtime locks its buffers in memory.
    ulimits:
      memlock: -1
    environment:
      BATCHLINE_DEVICE: npu
