"""What goes on a board's SD card: the firmware, the files that it reads and writes, and a FAT image."""
