"""The one training loop. Importing this package does not import torch; its modules do."""
