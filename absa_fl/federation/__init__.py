"""What server and nodes share: messages, keys, the secure sum and Flower's private names."""
