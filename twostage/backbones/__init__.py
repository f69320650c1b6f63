"""The pretrained networks, their weights and the engines that run them. Keras is imported only when needed."""
