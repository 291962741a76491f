package packed_test

import (
	"errors"
	"fmt"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/testutil/sample"
	"github.com/rediskit/rediskit/packed"
)

func Example() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()

	type Player struct {
		Level uint8  `packed:"u7,saturate"`
		Coins uint32 `packed:"u24,default=100"`
		Muted bool   `packed:"bool"`
	}
	layout, _ := packed.NewLayout[Player]()
	players, _ := packed.New(rdb, layout)
	level, _ := packed.NewField[uint8](layout, "Level")
	coins, _ := packed.NewField[uint32](layout, "Coins")

	_, err := players.Update(ctx, "player:42", level.Add(1), coins.Add(-500))
	fmt.Println(errors.Is(err, rediskit.ErrOutOfRange))
	fmt.Println(players.Update(ctx, "player:42", level.Add(1), coins.Add(-60)))
	// Output:
	// true
	// {1 40 false} <nil>
}

func ExampleStore_Modify() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()

	type Player struct {
		Coins     uint32 `packed:"u24"`
		RewardDay uint16 `packed:"u16"`
	}
	layout, _ := packed.NewLayout[Player]()
	players, _ := packed.New(rdb, layout)
	const today = 20_825
	errAlreadyClaimed := errors.New("reward already claimed")

	for range 2 {
		player, err := players.Modify(ctx, "player:42", func(player *Player) error {
			if player.RewardDay == today {
				return errAlreadyClaimed
			}
			player.Coins, player.RewardDay = player.Coins+50, today
			return nil
		})
		fmt.Println(player.Coins, errors.Is(err, errAlreadyClaimed))
	}
	// Output:
	// 50 false
	// 0 true
}

func ExampleLayout_CheckCompatible() {
	const released = `
		bits   field  tag
		0-7    _      u8@0,version=1.0
		8-11   Lives  u4@8
		12-15  Luck   u4@12`

	type Save struct {
		_     struct{} `packed:"u8,version=1.1"`
		Lives uint8    `packed:"u4"`
		_     struct{} `packed:"u4,retired"`
		Mana  uint8    `packed:"u8,default=50,since=1.1"`
	}
	layout, _ := packed.NewLayout[Save]()
	fmt.Println(layout.CheckCompatible(released))

	old, _ := layout.Decode([]byte{0x10, 0x37}) // Written by version 1.0.
	fmt.Println(old.Lives, old.Mana)
	// Output:
	// <nil>
	// 3 50
}

func ExampleArray() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()

	visits, _ := packed.NewArray[uint16](rdb, "u12,saturate", 24)
	_, _ = visits.Add(ctx, "visits:today", 9, 5000)
	fmt.Println(visits.Range(ctx, "visits:today", 8, 11))
	// Output: [0 4095 0] <nil>
}
