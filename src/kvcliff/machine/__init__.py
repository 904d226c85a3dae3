"""What a runner keeps and waits for on the machine that holds the device. Standard library only."""
